package testenv

import (
	"encoding/json"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv/assert"
)

func TestMain(m *testing.M) { os.Exit(Main(m)) }

func TestBigNodeHasTheSizeOfAGKENode(t *testing.T) {
	if size := len(Must(json.Marshal(BigNode("gke-production-preemptible-pool-1a2b3c4d-x7k2")))(t)); size < 9000 || size > 10000 {
		t.Errorf("a big Node has %d bytes, want about 9500", size)
	}
}

func TestWorkloadsRunAndAResetClearsThem(t *testing.T) {
	c := Shared(t, Options{Controllers: true, Scheduler: true})
	ctx, pods := t.Context(), c.Admin.CoreV1().Pods("default")
	count := func(match func(*corev1.Pod) bool) (n int) {
		for _, pod := range Must(pods.List(ctx, metav1.ListOptions{}))(t).Items {
			if match(&pod) {
				n++
			}
		}
		return n
	}
	kubelet := c.Kubelet(t)

	for range 2 {
		node := Node("a")
		node.Finalizers = []string{"example.com/hold"}
		c.AddNodes(t, node)
		web := Deployment("web", 2)
		web.Spec.Template.Annotations[ReadyAfter] = "200ms"
		Must(c.Admin.AppsV1().Deployments("default").Create(ctx, web, metav1.CreateOptions{}))(t)
		Must(c.Admin.PolicyV1().PodDisruptionBudgets("default").Create(ctx, Budget("web", 1), metav1.CreateOptions{}))(t)
		Eventually(t, "the PDB to allow one of two ready pods", func() bool {
			return Must(c.Admin.PolicyV1().PodDisruptionBudgets("default").Get(ctx, "web", metav1.GetOptions{}))(t).Status.DisruptionsAllowed == 1
		})
		c.Reset(t)
		if nodes := Must(c.Admin.CoreV1().Nodes().List(ctx, metav1.ListOptions{}))(t).Items; len(nodes) > 0 {
			t.Fatalf("%d nodes are left after a reset", len(nodes))
		}
		Eventually(t, "no pod to be left", func() bool { return count(func(*corev1.Pod) bool { return true }) == 0 })
	}

	stuck, slow := Pod("stuck", "a"), Pod("slow", "a")
	stuck.Annotations[ExitAfter], slow.Annotations[ExitAfter] = Never, "200ms"
	c.AddPods(t, stuck, slow, Pod("stranded", "b"))
	Eventually(t, "three ready pods", func() bool { return count(PodReady) == 3 })
	kubelet.SetDead("b", true)
	assert.NoError(t, pods.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	named := func(name string) int { return count(func(p *corev1.Pod) bool { return p.Name == name }) }
	Eventually(t, "the slow pod to go", func() bool { return named("slow") == 0 })
	if named("stuck") != 1 || named("stranded") != 1 {
		t.Error("a pod that never exits, or is on a dead node, has gone")
	}
	kubelet.SetDead("b", false)
	Eventually(t, "the pod to be removed once its kubelet runs again", func() bool { return named("stranded") == 0 })
}
