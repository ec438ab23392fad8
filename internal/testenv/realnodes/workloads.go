//go:build linux

package realnodes

import (
	"cmp"
	"net"
	"net/http"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/testenv"
)

const appPort = 8080

// Workload describes a Deployment or a StatefulSet of the application in namespace "default",
// with a Service and perhaps a PDB of the same name. Only Name is needed.
type Workload struct {
	Name     string
	Replicas int32 // 1 by default
	Stateful bool
	// MinAvailable above 0 gives it a PDB.
	MinAvailable int32
	// Startup is how long a new container takes to listen, and PreStop how long its preStop hook sleeps.
	Startup, PreStop time.Duration
	// Grace is its termination grace period, and 30 s by default.
	Grace          time.Duration
	IgnoresSIGTERM bool
}

func (w Workload) replicas() int32 { return cmp.Or(w.Replicas, 1) }

// Deploy creates workloads, and waits until they are Ready. A workload's pods prefer different nodes.
// To get them onto one node, add the other nodes afterwards.
func (c *Cluster) Deploy(workloads ...Workload) {
	t := c.T
	t.Helper()
	const namespace = metav1.NamespaceDefault
	ctx, create, apps := t.Context(), metav1.CreateOptions{}, c.Admin.AppsV1()
	for _, w := range workloads {
		d := testenv.Deployment(w.Name, w.replicas())
		d.Spec.Template.Spec = c.podSpec(w)
		if w.Stateful {
			testenv.Must(apps.StatefulSets(namespace).Create(ctx, testenv.StatefulSetLike(d), create))(t)
		} else {
			testenv.Must(apps.Deployments(namespace).Create(ctx, d, create))(t)
		}
		testenv.Must(c.Admin.CoreV1().Services(namespace).Create(ctx, testenv.Service(w.Name, appPort), create))(t)
		if w.MinAvailable > 0 {
			testenv.Must(c.Admin.PolicyV1().PodDisruptionBudgets(namespace).Create(ctx, testenv.Budget(w.Name, w.MinAvailable), create))(t)
		}
	}
	c.AwaitReady(workloads...)
}

// answerStartups serves the URL that each new container of the application waits for.
func (c *Cluster) answerStartups() {
	server := c.server(func(w http.ResponseWriter, _ *http.Request) {
		if c.HoldStartups.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	server.Start()
	c.startupURL = server.URL
}

func (c *Cluster) podSpec(w Workload) corev1.PodSpec {
	app := corev1.Container{
		Name: "app", Image: appImage,
		Args: []string{
			"-listen=:" + strconv.Itoa(appPort), "-startup=" + w.Startup.String(), "-wait-for=" + c.startupURL,
			"-ignore-sigterm=" + strconv.FormatBool(w.IgnoresSIGTERM),
		},
		Resources: cpuRequest(20),
		ReadinessProbe: &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt(appPort)}}, PeriodSeconds: 1, TimeoutSeconds: 5,
		},
	}
	if w.PreStop > 0 {
		app.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: int64(w.PreStop.Seconds())}}}
	}
	apart := corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
		TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": w.Name}},
	}}
	return corev1.PodSpec{
		Containers:                    []corev1.Container{app},
		TerminationGracePeriodSeconds: new(int64(cmp.Or(w.Grace, 30*time.Second).Seconds())),
		Affinity:                      &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{apart}}},
	}
}

func cpuRequest(millicores int64) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(millicores, resource.DecimalSI)}}
}

// URLOf returns the address at which a pod of the application answers.
func URLOf(pod corev1.Pod) string { return appURL(pod.Status.PodIP) }

func appURL(address string) string {
	return "http://" + net.JoinHostPort(address, strconv.Itoa(appPort))
}

// Pods returns the pods of a namespace that match a label selector.
func (c *Cluster) Pods(namespace, selector string) []corev1.Pod {
	c.T.Helper()
	return testenv.Must(c.Admin.CoreV1().Pods(namespace).List(c.T.Context(), metav1.ListOptions{LabelSelector: selector}))(c.T).Items
}

// PodsOf returns the pods of a workload.
func (c *Cluster) PodsOf(w Workload) []corev1.Pod {
	c.T.Helper()
	return c.Pods(metav1.NamespaceDefault, "app="+w.Name)
}

// AwaitReady waits until each workload has exactly its number of pods, and all of them are Ready and have an owner.
func (c *Cluster) AwaitReady(workloads ...Workload) {
	c.T.Helper()
	for _, w := range workloads {
		c.Eventually("the pods of "+w.Name+" to be Ready", func() bool {
			pods := c.PodsOf(w)
			return len(pods) == int(w.replicas()) && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
				return !testenv.Serving(&pod) || metav1.GetControllerOf(&pod) == nil
			})
		})
	}
}
