package bench

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// teamHours has the avoid-hours of three namespaces. Each has one pod for each node of the fleet, on half of the nodes.
var teamHours = map[string]string{"shop": "Mon-Sun 09:00-17:00", "bank": "Mon-Sun 06:00-12:00", "batch": "Mon-Sun 22:00-02:00"}

func BenchmarkNamespaces(b *testing.B) {
	b.Run("Small", func(b *testing.B) { measureNamespaces(b, 50, 10*time.Second) })
	b.Run("Large", func(b *testing.B) { measureNamespaces(b, largeFleet, time.Minute) })
}

// measureNamespaces runs a controller in a cluster without the annotation, and then another in the same cluster with it.
func measureNamespaces(b *testing.B, size int, length time.Duration) {
	c := newCluster(b)
	nodes := c.addFleet(b, size, 0)
	pods := c.addTeamPods(b, nodes)
	planned := c.planned(b, size)
	first := c.start(c.controller)
	await(b, planned)
	first.Stop()

	c.measureRestart(b, fmt.Sprintf("%d nodes, no avoid-hours: ", size), nodes, pods, length)

	for namespace, hours := range teamHours {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, fleet.AvoidHoursAnnotation, hours)
		testenv.Must(c.Admin.CoreV1().Namespaces().Patch(b.Context(), namespace, types.MergePatchType, patch, metav1.PatchOptions{}))(b)
	}
	row := fmt.Sprintf("%d nodes, avoid-hours in 3 namespaces with %d pods: ", size, len(pods))
	moving := c.start(c.controller)
	c.awaitQuiet(b, moving)
	_, plan := moving.Get("/api/v1/plan")
	assert.Contains(b, plan, "avoid-hours of namespace")
	record(b, row+"starts that were moved", float64(strings.Count(plan, "moved out of the avoid-hours")), noTarget, count)
	record(b, row+"writes to Nodes, once, when the annotations are new", countOf(c.requests(b, moving.Started), writesNode), noTarget, count)
	moving.Stop()

	c.measureRestart(b, row, nodes, pods, length)
}

func (c *cluster) addTeamPods(b *testing.B, nodes []string) []*corev1.Pod {
	b.Helper()
	var pods []*corev1.Pod
	for team, namespace := range []string{"shop", "bank", "batch"} {
		c.Namespace(b, namespace)
		for i := range nodes {
			pod := testenv.Pod(fmt.Sprintf("service-%d-7d9c6b5f8-%05d", i/10, i), nodes[(team*len(nodes)/4+i/2)%len(nodes)])
			pod.Namespace = namespace
			// A real pod has a few kilobytes of settings.
			for v := range 40 {
				pod.Spec.Containers[0].Env = append(pod.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_", v), Value: strings.Repeat("x", 80)})
			}
			pods = append(pods, pod)
		}
	}
	return c.AddPods(b, pods...)
}

// awaitQuiet waits until a controller has sent nothing but renewals of the lease for some seconds.
func (c *cluster) awaitQuiet(b *testing.B, controller *process) {
	b.Helper()
	const quiet = 10 * time.Second
	controller.AwaitLead()
	for busy := true; busy; {
		if time.Since(controller.Started) > 4*testenv.Patience {
			b.Fatal("the controller does not come to rest")
		}
		began := time.Now()
		time.Sleep(quiet)
		busy = countOf(c.requests(b, began), isNotWatchOrLease) > 0
	}
}

// measureRestart starts a controller that finds all plans stored, and measures its start and a time in which pods are replaced.
func (c *cluster) measureRestart(b *testing.B, row string, nodes []string, pods []*corev1.Pod, length time.Duration) {
	b.Helper()
	controller := c.start(c.controller)
	defer controller.Stop()
	c.awaitQuiet(b, controller)
	isWatch := func(r testenv.Request) bool { return r.Verb == "watch" }
	atStart := c.requests(b, controller.Started)
	record(b, row+"CPU time of a start", controller.cpu(b).Seconds(), noTarget, seconds)
	record(b, row+"requests of a start, besides watches and the lease", countOf(atStart, isNotWatchOrLease), noTarget, count)
	record(b, row+"watches", countOf(atStart, isWatch), noTarget, count)

	began, used := time.Now(), controller.cpu(b)
	replaced := make(chan error)
	go func() { replaced <- c.replacePods(b, pods, nodes, length) }()
	c.rest(b, controller, nodes, length)
	assert.NoError(b, <-replaced)
	used = controller.cpu(b) - used
	record(b, row+"CPU while each pod is replaced once in 2 h", 1000*used.Seconds()/time.Since(began).Seconds(), noTarget, millicores)
	record(b, row+"requests a minute meanwhile, besides watches and the lease", countOf(c.requests(b, began), isNotWatchOrLease)/length.Minutes(), noTarget, count)
	record(b, row+"memory at the end", controller.nowMB(), noTarget, megabytes)
	record(b, row+"peak memory", controller.peakMB(), memoryTarget, megabytes)
}

// replacePods replaces pods with others on other nodes, at the rate at which each would last two hours.
func (c *cluster) replacePods(b *testing.B, pods []*corev1.Pod, nodes []string, length time.Duration) error {
	const life, stride = 2 * time.Hour, 7919 // a prime, so that all pods and nodes get their turn
	for replace, end := time.Tick(life/time.Duration(len(pods))), time.After(length); ; {
		select {
		case <-end:
			return nil
		case <-replace:
		}
		c.pods++
		i := c.pods * stride % len(pods)
		api, next := c.Admin.CoreV1().Pods(pods[i].Namespace), testenv.Pod(fmt.Sprint("replacement-", c.pods), nodes[c.pods*stride%len(nodes)])
		next.Namespace, next.Spec.Containers = pods[i].Namespace, pods[i].Spec.Containers
		err := api.Delete(b.Context(), pods[i].Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64)})
		if err == nil {
			pods[i], err = api.Create(b.Context(), next, metav1.CreateOptions{})
		}
		if err != nil {
			return err
		}
	}
}
