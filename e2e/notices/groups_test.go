package notices

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

const onlyOld = "NODE_SELECTOR=" + corev1.LabelHostname + "=old"

func TestAnAutoScalingGroupReplacesANodeWithoutShrinkingOrGoogle(t *testing.T) {
	t.Parallel()
	for kind, tt := range map[fleet.Kind]struct {
		env   []string
		cause func(*world)
	}{
		fleet.Expiry: {env: []string{"MAX_AGE=1s", "MIN_AGE=0"}, cause: func(*world) {}},
		fleet.Manual: {cause: func(w *world) { w.Annotate("old", fleet.RequestAnnotation, "true") }},
		fleet.Unhealthy: {env: []string{"REPAIR=true"}, cause: func(w *world) {
			w.EditStatus("old", func(n *corev1.Node) {
				n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(in(-time.Hour))
			})
		}},
	} {
		t.Run(string(kind), func(t *testing.T) {
			w := newWorld(t, rig.Options{})
			group, nodes := w.addGroup("old", "other")
			w.AddPod("web", "old")
			google := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("Google was asked for %s", r.URL) }))
			t.Cleanup(google.Close)
			controller := w.start(append(tt.env, onlyOld, "QUEUE_URL=", "GCP_ENDPOINT="+google.URL, "GCE_METADATA_HOST="+google.Listener.Addr().String())...)
			tt.cause(w)

			controller.AwaitLog(rig.Entry{Host: "old", Kind: kind, Result: fleet.Recycled})
			w.wantReplaced(group, nodes[0])
			w.wantInService("other")
			if got := w.Evictions(); !slices.Equal(got, []string{"web 201"}) || !controller.Ready() {
				t.Errorf("evicted %v; the controller is ready: %t", got, controller.Ready())
			}
		})
	}
}

func TestTheHookThatOurOwnTerminationFiresIsCompleted(t *testing.T) {
	w := newWorld(t, rig.Options{})
	group, nodes := w.addGroup("old", "other")
	w.aws.HookTerminations(group.Name, w.queue)
	w.AddPod("web", "old")
	controller := w.start(onlyOld)
	controller.Eventually("the VM to be known", func() bool { return w.State("old").VM.Known() })
	if result := w.Command("recycle", "old", "--wait"); result.Code != 0 {
		t.Fatal(result)
	}
	w.awaitContinue(nodes[0])
	w.wantReplaced(group, nodes[0])
	if starts := controller.Logs(rig.Entry{Reason: fleet.ReasonStarted}); len(starts) != 1 || starts[0].Kind != fleet.Manual {
		t.Errorf("started %+v", starts)
	}
}

// wantReplaced is for a group of two.
func (w *world) wantReplaced(group asg.Group, old instance) {
	w.t.Helper()
	if members := group.Instances(); group.Desired() != 2 || len(members) != 2 || slices.Contains(members, old.id) {
		w.t.Errorf("the group wants %d instances and has %v, want 2 without %s", group.Desired(), members, old.id)
	}
	if state, asked := w.aws.State(old.id), w.aws.Calls(asg.Terminate); state != "terminated" || len(asked) != 1 || w.Node(old.node) != nil {
		w.t.Errorf("the instance is %s after %d requests; its Node is gone: %t", state, len(asked), w.Node(old.node) == nil)
	}
}
