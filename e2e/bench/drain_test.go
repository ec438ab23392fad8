package bench

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// fullNode is the most pods that a kubelet runs by default.
const fullNode = 110

func BenchmarkDueNode(b *testing.B) {
	c := newCluster(b)
	c.addPods(b, 30, c.addFleet(b, 1, rig.Due)...)
	c.Kubelet(b)
	controller := c.start(c.controller)
	testenv.Eventually(b, "the VM to be deleted", func() bool { return len(c.Compute.Deletions()) > 0 })
	took := c.Compute.Deletions()[0].Requested.Sub(controller.Started)
	record(b, "One due node with 30 pods: process start to VM deletion", took.Seconds(), 7, seconds)
}

func BenchmarkPreemption(b *testing.B) {
	c := newCluster(b)
	nodes := c.addFleet(b, 1, 0)
	c.addPods(b, fullNode, nodes...)
	planned, evicted := c.planned(b, 1), c.evicted(b, fullNode)
	c.start(c.controller)
	metadata, agent := c.startGoogleAgent(b, nodes[0])
	await(b, planned)

	preempted := time.Now()
	metadata.Preempt()
	record(b, "Google preemption at the metadata server to 110 pods evicted", since(b, preempted, evicted), 2, seconds)
	record(b, "Memory, agent on Google: peak", agent.peakMB(), noTarget, megabytes)
}

func (c *cluster) startGoogleAgent(b *testing.B, node string) (*gce.Metadata, *process) {
	b.Helper()
	metadata := c.Metadata()
	agent := c.start(c.release.Agent(b, node), "GCE_METADATA_HOST="+metadata.Host)
	agent.AwaitReady()
	return metadata, agent
}

func BenchmarkSpotNotice(b *testing.B) {
	c, cloud := newCluster(b), asg.Start(b)
	node := testenv.BigNode("ip-10-0-0-1")
	node.Labels, node.Annotations = map[string]string{"eks.amazonaws.com/nodegroup": "spot"}, nil
	node.Spec.ProviderID = asg.ProviderID(cloud.Group(1).Instances()[0])
	c.AddNodes(b, node)
	c.addPods(b, fullNode, node.Name)
	evicted := c.evicted(b, fullNode)

	metadata, announce := delayedSpotNotice(b)
	controller := c.start(c.controller, cloud.Env()...)
	agent := c.start(c.release.Agent(b, node.Name), asg.MetadataEnv(metadata)...)
	controller.AwaitReady()
	agent.AwaitReady()

	const idle = 20 * time.Second
	used := agent.cpu(b)
	time.Sleep(idle)
	used = agent.cpu(b) - used
	record(b, "AWS spot notice at the metadata server to 110 pods evicted", since(b, await(b, announce()), evicted), 2, seconds)
	record(b, "Memory, agent on AWS: peak", agent.peakMB(), noTarget, megabytes)
	record(b, "CPU, agent on AWS", 1000*used.Seconds()/idle.Seconds(), noTarget, millicores)
}

// delayedSpotNotice serves AWS's metadata mock with its spot notice hidden. After
// announce, that appears at the worst moment: just as a poll has missed it.
func delayedSpotNotice(b *testing.B) (address string, announce func() <-chan time.Time) {
	b.Helper()
	mock := httputil.NewSingleHostReverseProxy(testenv.Must(url.Parse(asg.Metadata(b, "spot")))(b))
	var wanted, shown atomic.Bool
	appeared := make(chan time.Time, 1)
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		spot := strings.Contains(r.URL.Path, "/spot/")
		if spot && !shown.Load() || strings.Contains(r.URL.Path, "/recommendations/") {
			if spot && wanted.Load() && !shown.Swap(true) {
				appeared <- time.Now()
			}
			http.NotFound(w, r)
			return
		}
		mock.ServeHTTP(w, r)
	}))
	b.Cleanup(front.Close)
	return front.URL, func() <-chan time.Time {
		wanted.Store(true)
		return appeared
	}
}

func BenchmarkMassNotice(b *testing.B) {
	const size, each = 200, 30
	c := newCluster(b)
	nodes := c.addFleet(b, 2*size, 0)
	bareNodes, noticedNodes := nodes[:size], nodes[size:]
	barePods := c.addPods(b, each, bareNodes...)
	c.addPods(b, each, noticedNodes...)
	planned := c.planned(b, len(nodes))
	controller := c.start(c.controller)
	await(b, planned)

	evicted, began := c.evicted(b, size*each), time.Now()
	c.evictDirectly(b, slices.Collect(slices.Chunk(barePods, each)))
	bare := since(b, began, evicted)

	evicted, began = c.evicted(b, size*each), time.Now()
	c.preemptAll(b, noticedNodes)
	took := since(b, began, evicted)

	record(b, "200 nodes of 30 pods: a bare parallel eviction loop", bare, noTarget, seconds)
	record(b, "200 nodes of 30 pods: notice to all evicted", took, noTarget, seconds)
	record(b, "200 nodes of 30 pods: against the bare loop", took/bare, 2, times)
	record(b, "200 nodes of 30 pods: peak memory", controller.peakMB(), noTarget, megabytes)
}

// evictDirectly only evicts, all nodes at once, under the controller's own account.
func (c *cluster) evictDirectly(b *testing.B, byNode [][]*corev1.Pod) {
	b.Helper()
	config := testenv.Must(clientcmd.BuildConfigFromFlags("", c.controller.Env["KUBECONFIG"]))(b)
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	api := testenv.Must(kubernetes.NewForConfig(config))(b).CoreV1().Pods(metav1.NamespaceDefault)
	atOnce(b, byNode, func(pods []*corev1.Pod) error {
		for _, pod := range pods {
			if err := api.EvictV1(b.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}); err != nil {
				return err
			}
		}
		return nil
	})
}

// preemptAll writes what each node's agent would on preemption.
func (c *cluster) preemptAll(b *testing.B, nodes []string) {
	b.Helper()
	var patch metav1.PartialObjectMetadata
	patch.Annotations = map[string]string{fleet.AgentNotices: testenv.Must(rig.PreemptionNotice(time.Now().Add(2 * time.Minute)))(b)}
	body := testenv.Must(json.Marshal(patch))(b)
	atOnce(b, nodes, func(node string) error {
		_, err := c.Admin.CoreV1().Nodes().Patch(b.Context(), node, types.MergePatchType, body, metav1.PatchOptions{})
		return err
	})
}

func atOnce[T any](b *testing.B, items []T, do func(T) error) {
	b.Helper()
	errs := make([]error, len(items))
	var running sync.WaitGroup
	for i, item := range items {
		running.Go(func() { errs[i] = do(item) })
	}
	running.Wait()
	assert.NoError(b, errors.Join(errs...))
}
