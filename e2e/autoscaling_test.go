package e2e

import (
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/rig"
)

const onlyOld = "NODE_SELECTOR=" + corev1.LabelHostname + "=old"

func TestAnAutoScalingGroupKeepsItsSizeAndGoogleIsNotContacted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	group, nodes := r.AddGroup("old", "other")
	r.AddPod("web", "old")
	google := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("Google was asked for %s", r.URL) }))
	t.Cleanup(google.Close)

	controller := r.StartWithoutLease("MAX_AGE=1s", "MIN_AGE=0", onlyOld, "QUEUE_URL=", "GCP_ENDPOINT="+google.URL, "GCE_METADATA_HOST="+google.Listener.Addr().String())
	controller.AwaitLog(rig.Entry{Host: "old", Kind: fleet.Expiry, Result: fleet.Recycled})
	wantReplaced(r, group, nodes[0])
	r.WantInService("other")
	if got := r.Evictions(); !slices.Equal(got, []string{"web 201"}) || !controller.Ready() {
		t.Errorf("evicted %v; the controller is ready: %t", got, controller.Ready())
	}
}

func TestAHookCausedByOurOwnTerminationIsCompleted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	group, nodes := r.AddGroup("old", "other")
	r.AWS.HookTerminations(group.Name, r.Queue)
	r.AddPod("web", "old")
	controller := r.StartWithoutLease(onlyOld)
	controller.Eventually("the VM to be known", func() bool { return r.State("old").VM.Known() })
	if result := r.RunAsAdmin("recycle", "old", "--wait"); result.Code != 0 {
		t.Fatal(result)
	}
	r.AwaitContinue(nodes[0])
	wantReplaced(r, group, nodes[0])
	if starts := controller.Logs(rig.Entry{Reason: fleet.ReasonStarted}); len(starts) != 1 || starts[0].Kind != fleet.Manual {
		t.Errorf("started %+v", starts)
	}
}

// wantReplaced is for a group of two.
func wantReplaced(r *rig.Rig, group asg.Group, old rig.Instance) {
	r.T.Helper()
	if members := group.Instances(); group.Desired() != 2 || len(members) != 2 || slices.Contains(members, old.ID) {
		r.T.Errorf("the group wants %d instances and has %v, want 2 without %s", group.Desired(), members, old.ID)
	}
	if state, asked := r.AWS.State(old.ID), r.AWS.Calls(asg.Terminate); state != "terminated" || len(asked) != 1 || r.Node(old.Name) != nil {
		r.T.Errorf("the instance is %s after %d requests; its Node is gone: %t", state, len(asked), r.Node(old.Name) == nil)
	}
}
