package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// inEveryPhase lists the nodes of holdInEveryPhase. Each is named after the point at which it is held.
var inEveryPhase = []string{"draining", "detaching", "unsent", "unanswered", "accepted"}

// holdInEveryPhase adds nodes and starts a controller, and returns once each
// node's retirement is stuck at its own point, until unblock is called.
func holdInEveryPhase(r *rig.Rig, start func() *rig.Process) (p *rig.Process, unblock func()) {
	r.T.Helper()
	for _, name := range inEveryPhase {
		r.Add(due(name))
		r.SetStockout(name, true)
	}
	r.AddPod("web", "draining", rig.SlowToExit)
	detach := r.AttachVolume("detaching")
	r.Compute.HoldOperations()
	send := r.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "unsent", Hang: true})
	answer := r.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "unanswered", Hang: true, Apply: true})

	p = start()
	r.AwaitTerminating("web")
	r.AwaitPhase("detaching", fleet.Detaching)
	r.Eventually("three deletions", func() bool {
		return len(r.Compute.Requests(gce.Delete)) >= 3 && r.Retirement("accepted").Operation != ""
	})
	return p, func() {
		r.RemovePod("web")
		detach()
		send()
		answer()
		r.Compute.ReleaseOperations()
	}
}

// wantEachRecycledOnce lets the replacements come, and checks what was done.
func wantEachRecycledOnce(r *rig.Rig, p *rig.Process) {
	r.T.Helper()
	r.RegisterReplacements()
	for _, name := range inEveryPhase {
		p.AwaitEnd(name, fleet.Recycled)
		r.SetStockout(name, false)
	}
	for _, name := range inEveryPhase {
		r.AwaitPhase(name, fleet.Planned)
	}
	r.Eventually("the replacements to count", func() bool { return len(r.Ledger().Replacements) == 0 })

	assert.SameElements(r.T, "VMs deleted", r.DeletedVMs(), inEveryPhase...)
	r.WantCordons(inEveryPhase...)
	assert.Equal(r.T, "evictions", r.Evictions(), []string{"web 201"})
	assert.Equal(r.T, "request ids", len(requestIDs(r)), len(inEveryPhase))
	r.WantInService(inEveryPhase...)
}

// requestIDs returns the set of request ids of all VM deletions so far.
func requestIDs(r *rig.Rig) map[string]bool {
	ids := map[string]bool{}
	for _, q := range r.Compute.Requests(gce.Delete) {
		ids[q.RequestID] = true
	}
	return ids
}

func lease(r *rig.Rig) *coordinationv1.Lease {
	r.T.Helper()
	return testenv.Must(r.Admin.CoordinationV1().Leases(rig.Namespace).Get(r.T.Context(), rig.ObjectName, metav1.GetOptions{}))(r.T)
}

func TestAStandbyFinishesWhatAKilledLeaderBeganInEveryPhase(t *testing.T) {
	r := rig.New(t, rig.Options{})
	leader, unblock := holdInEveryPhase(r, func() *rig.Process { return r.Start() })
	standby := r.Start()
	standby.AwaitLog(rig.Entry{Message: "Standing by"})

	leader.Kill()
	standby.AwaitLead()
	standby.Eventually("the lost deletion to be sent again", func() bool {
		return len(slices.DeleteFunc(r.Compute.Requests(gce.Delete), func(q gce.Request) bool { return q.VM != "unsent" })) > 1
	})
	unblock()
	wantEachRecycledOnce(r, standby)
}

func TestAReplacementCreatedWhileThereWasNoLeaderIsNotDeleted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("old", rig.Due)
	r.Compute.Inject(gce.Fault{Verb: gce.Delete, Hang: true, Apply: true, Times: 1})
	p := r.Start("LEADER_ELECT=false")
	r.Eventually("the replacement", func() bool {
		vm, _ := r.Compute.VM("old")
		return len(r.DeletedVMs()) == 1 && vm.Status == "RUNNING"
	})
	p.Kill()
	// Now neither the request id nor the instance id would protect the new VM of the same name.
	r.Compute.ExpireOperations()
	r.Compute.IgnoreIDs()

	p = r.Start("LEADER_ELECT=false")
	p.AwaitEnd("old", fleet.Recycled)
	r.WantVMDeletions("old")
	r.WantInService("old")
	assert.Equal(t, "writes to the lease", r.Writes("leases"), nil)
}

func TestSIGTERMReleasesTheLeaseAndASuccessorResumes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	p, unblock := holdInEveryPhase(r, func() *rig.Process { return r.Start() })
	assert.Contains(t, *lease(r).Spec.HolderIdentity, p.Name)

	assert.Equal(t, "the exit code", p.Stop().Code, 0)
	// If it had waited for the hanging requests, it would have logged their failure.
	assert.Equal(t, "logged failures", p.Logs(rig.Entry{Reason: fleet.ReasonRetrying}), nil)
	assert.Equal(t, "the lease's holder", *lease(r).Spec.HolderIdentity, "")
	for _, name := range inEveryPhase {
		assert.Equal(t, name+" is cordoned", r.Cordoned(name), true)
	}
	unblock()
	wantEachRecycledOnce(r, r.Start())
}

func TestAStandbyIsReadyAndWritesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	leader := r.Start().AwaitLead()
	var leaseReads, writes atomic.Int32
	proxy := r.Proxy(t, r.Account)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodGet && !strings.HasSuffix(r.URL.Path, "/selfsubjectaccessreviews") {
			writes.Add(1)
		} else if strings.Contains(r.URL.Path, "/leases/") {
			leaseReads.Add(1)
		}
		server.ServeHTTP(w, r)
	})
	standby := r.Start("KUBECONFIG=" + proxy.Kubeconfig)
	standby.AwaitReady()

	r.Add(due("old"))
	leader.AwaitEnd("old", fleet.Recycled)
	standby.Eventually("a second read of the Lease", func() bool { return leaseReads.Load() > 1 })
	standby.AwaitPlan("unrelated")
	assert.Equal(t, "the standby's writes", writes.Load(), 0)
	assert.Equal(t, "who leads", []float64{leader.Metric("node_recycler_leader"), standby.Metric("node_recycler_leader")}, []float64{1, 0})
	assert.Equal(t, "the standby's plan gauges", standby.Series("node_recycler_nodes"), nil)
	r.WantVMDeletions("old")

	leader.Stop()
	r.Add(due("next"))
	standby.AwaitEnd("next", fleet.Recycled)
}

func TestALeaderThatLosesTheLeaseStops(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("old"))
	r.AddPod("web", "old", rig.SlowToExit)
	p := r.Start()
	r.AwaitTerminating("web")
	holder := func(name string, seconds int32) {
		assert.NoError(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			lease := lease(r)
			lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds, lease.Spec.RenewTime = &name, &seconds, new(metav1.NowMicro())
			_, err := r.Admin.CoordinationV1().Leases(rig.Namespace).Update(t.Context(), lease, metav1.UpdateOptions{})
			return err
		}))
	}
	leaseRequests := func(verb string, since time.Time) int {
		return len(slices.DeleteFunc(r.APIRequests(), func(q testenv.Request) bool {
			return q.Resource != "leases" || q.Verb != verb || q.Time.Before(since)
		}))
	}

	holder("another", 3600)
	taken := time.Now()
	p.AwaitLog(rig.Entry{Message: "Lost the lease"})
	if n := leaseRequests("update", taken); n > 1 {
		t.Errorf("it tried %d times to renew a lease that was another's", n)
	}
	writes, lost := len(r.Writes()), time.Now()
	r.RemovePod("web")
	r.Add(due("next"))
	p.Eventually("two more reads of the Lease", func() bool { return leaseRequests("get", lost) >= 2 })
	assert.Equal(t, "writes without the lease", r.Writes()[writes:], nil)
	r.WantVMDeletions()
	assert.Equal(t, "leading", p.Metric("node_recycler_leader"), 0)

	holder("", 1)
	p.AwaitEnd("old", fleet.Recycled)
	p.AwaitEnd("next", fleet.Recycled)
}
