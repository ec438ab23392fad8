package rig

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// Workload describes a Deployment or a StatefulSet, with a Service and perhaps a PDB of the same name.
// Only Name is needed, which must be unique across namespaces. Each of its pods requests an eighth of a node.
// It needs Options.Workloads.
type Workload struct {
	Name      string
	Namespace string // "default" by default
	Replicas  int32  // 1 by default
	Stateful  bool
	// Startup is how long a pod takes to become Ready once it has a node, and Shutdown how long to exit.
	Startup, Shutdown time.Duration
	// MinAvailable or MaxUnavailable, such as "1" or "100%", gives it a PDB.
	MinAvailable, MaxUnavailable string
	// Node, if set, is the nodeName of its pods.
	Node string
	// Change makes any other change, before it is created.
	Change func(*appsv1.DeploymentSpec)
}

// SmallWorkloads describes Deployments of one replica, each in a namespace of its own. Their pods request nothing.
func SmallWorkloads(count int, startup time.Duration) (workloads []Workload) {
	noRequests := func(spec *appsv1.DeploymentSpec) { spec.Template.Spec.Containers[0].Resources.Requests = nil }
	for i := range count {
		workloads = append(workloads, Workload{Name: fmt.Sprint("web-", i), Namespace: fmt.Sprint("team-", i), Startup: startup, Change: noRequests})
	}
	return workloads
}

func (w Workload) namespace() string { return cmp.Or(w.Namespace, metav1.NamespaceDefault) }

func (w Workload) replicas() int32 { return cmp.Or(w.Replicas, 1) }

func (w Workload) hasPDB() bool { return w.MinAvailable != "" || w.MaxUnavailable != "" }

// Deploy creates workloads, and waits until they are whole. To get their pods onto
// one node, add the other nodes afterwards.
func (r *Rig) Deploy(workloads ...Workload) {
	r.T.Helper()
	ctx, create, apps := r.T.Context(), metav1.CreateOptions{}, r.Admin.AppsV1()
	for _, w := range workloads {
		d := w.deployment()
		r.Namespace(r.T, d.Namespace)
		if w.Stateful {
			testenv.Must(apps.StatefulSets(d.Namespace).Create(ctx, testenv.StatefulSetLike(d), create))(r.T)
		} else {
			testenv.Must(apps.Deployments(d.Namespace).Create(ctx, d, create))(r.T)
		}
		testenv.Must(r.Admin.CoreV1().Services(d.Namespace).Create(ctx, testenv.Service(w.Name, 80), create))(r.T)
		if w.hasPDB() {
			testenv.Must(r.Admin.PolicyV1().PodDisruptionBudgets(d.Namespace).Create(ctx, w.pdb(), create))(r.T)
		}
	}
	r.AwaitWhole(workloads...)
}

func (w Workload) deployment() *appsv1.Deployment {
	d := testenv.Deployment(w.Name, w.replicas())
	d.Namespace = w.namespace()
	d.Spec.Template.Annotations[testenv.ReadyAfter] = w.Startup.String()
	d.Spec.Template.Annotations[testenv.ExitAfter] = w.Shutdown.String()
	d.Spec.Template.Spec.NodeName = w.Node
	d.Spec.Template.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m")}
	if w.Change != nil {
		w.Change(&d.Spec)
	}
	return d
}

func (w Workload) pdb() *policyv1.PodDisruptionBudget {
	pdb := testenv.Budget(w.Name, 0)
	pdb.Namespace = w.namespace()
	if w.MinAvailable != "" {
		pdb.Spec.MinAvailable = new(intstr.Parse(w.MinAvailable))
	} else {
		pdb.Spec.MinAvailable, pdb.Spec.MaxUnavailable = nil, new(intstr.Parse(w.MaxUnavailable))
	}
	return pdb
}

// PodsOf returns the pods of any namespace that are labelled app=name.
func (r *Rig) PodsOf(name string) []corev1.Pod {
	r.T.Helper()
	return testenv.Must(r.Admin.CoreV1().Pods(metav1.NamespaceAll).List(r.T.Context(), metav1.ListOptions{LabelSelector: "app=" + name}))(r.T).Items
}

// AwaitWhole waits until each workload has exactly its number of pods, all of them
// are Ready, owned and without a mark of ours, and its PDB has counted them.
func (r *Rig) AwaitWhole(workloads ...Workload) {
	r.T.Helper()
	for _, w := range workloads {
		r.Eventually(w.Name+" to be whole, with no orphan", func() bool {
			pods := r.PodsOf(w.Name)
			return len(pods) == int(w.replicas()) && r.countedByPDB(w) && !slices.ContainsFunc(pods, func(pod corev1.Pod) bool {
				return !testenv.Serving(&pod) || metav1.GetControllerOf(&pod) == nil || marked(pod.Labels) || marked(pod.Annotations)
			})
		})
	}
}

func (r *Rig) countedByPDB(w Workload) bool {
	r.T.Helper()
	if !w.hasPDB() {
		return true
	}
	pdb := testenv.Must(r.Admin.PolicyV1().PodDisruptionBudgets(w.namespace()).Get(r.T.Context(), w.Name, metav1.GetOptions{}))(r.T)
	return pdb.Status.CurrentHealthy == w.replicas()
}

func marked(metadata map[string]string) bool {
	for key := range metadata {
		if strings.HasPrefix(key, fleet.Prefix) {
			return true
		}
	}
	return false
}

// AddFullNode is AddNode, with a pod that requests all of the node's CPU. The pod
// comes first, so the scheduler never sees room there.
func (r *Rig) AddFullNode(name string, age time.Duration) {
	r.T.Helper()
	r.AddPod("fills-"+name, name, FillsNode)
	r.AddNode(name, age)
}

// FillsNode is for AddPod. The pod requests all of its node's CPU.
func FillsNode(pod *corev1.Pod) {
	pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: *testenv.Node(pod.Spec.NodeName).Status.Allocatable.Cpu()}
}

// Placeholders returns the placeholder pods.
func (r *Rig) Placeholders() []corev1.Pod {
	r.T.Helper()
	ours := metav1.ListOptions{LabelSelector: fleet.Prefix + "placeholder"}
	return testenv.Must(r.Admin.CoreV1().Pods(metav1.NamespaceAll).List(r.T.Context(), ours))(r.T).Items
}

// AwaitPlaceholders waits until there are exactly this many placeholder pods.
func (r *Rig) AwaitPlaceholders(count int) {
	r.T.Helper()
	r.Eventually(fmt.Sprintf("%d placeholders", count), func() bool { return len(r.Placeholders()) == count })
}
