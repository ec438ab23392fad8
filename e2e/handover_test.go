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
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/rig"
)

// inEveryPhase are nodes that are named for where holdInEveryPhase holds them.
var inEveryPhase = []string{"draining", "detaching", "unsent", "unanswered", "accepted"}

// holdInEveryPhase adds nodes and starts a controller, and returns once each
// node's retirement is stuck at its own point, until carryOn is called.
func (s *scene) holdInEveryPhase(start func() *rig.Process) (p *rig.Process, carryOn func()) {
	s.t.Helper()
	for _, name := range inEveryPhase {
		s.Add(due(name))
		s.stockout(name, true)
	}
	s.AddPod("web", "draining", rig.Lingering)
	detach := s.attach("detaching")
	s.Compute.HoldOperations()
	send := s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "unsent", Hang: true})
	answer := s.Compute.Inject(gce.Fault{Verb: gce.Delete, VM: "unanswered", Hang: true, Apply: true})

	p = start()
	s.AwaitTerminating("web")
	s.AwaitPhase("detaching", fleet.Detaching)
	s.Eventually("three deletions", func() bool {
		return len(s.Compute.Requests(gce.Delete)) >= 3 && s.retirement("accepted").Operation != ""
	})
	return p, func() {
		s.RemovePod("web")
		detach()
		send()
		answer()
		s.Compute.ReleaseOperations()
	}
}

// wantEachRecycledOnce lets the replacements come, and checks what was done.
func (s *scene) wantEachRecycledOnce(p *rig.Process) {
	s.t.Helper()
	s.Rejoin()
	for _, name := range inEveryPhase {
		awaitEnd(p, name, fleet.Recycled)
		s.stockout(name, false)
	}
	for _, name := range inEveryPhase {
		s.AwaitPhase(name, fleet.Planned)
	}
	s.Eventually("the replacements to count", func() bool { return len(s.Ledger().Replacements) == 0 })
	p.AwaitPasses()

	sameSet(s.t, "VMs deleted", s.Deleted(), inEveryPhase...)
	s.wantCordons(inEveryPhase...)
	equal(s.t, "evictions", s.Evictions(), []string{"web 201"})
	ids := map[string]bool{}
	for _, q := range s.Compute.Requests(gce.Delete) {
		ids[q.RequestID] = true
	}
	equal(s.t, "request ids", len(ids), len(inEveryPhase))
	for _, name := range inEveryPhase {
		s.wantInService(name)
	}
}

func (s *scene) lease() *coordinationv1.Lease {
	s.t.Helper()
	return testenv.Must(s.Admin.CoordinationV1().Leases(rig.Namespace).Get(s.t.Context(), "node-recycler", metav1.GetOptions{}))(s.t)
}

func TestAStandbyFinishesWhatAKilledLeaderBeganInEveryPhase(t *testing.T) {
	s := stage(t, rig.Options{})
	leader, carryOn := s.holdInEveryPhase(func() *rig.Process { return s.Start() })
	standby := s.Start()
	standby.AwaitLog(rig.Entry{Message: "Standing by"})

	leader.Kill()
	standby.AwaitLead()
	standby.Eventually("the lost deletion to be sent again", func() bool {
		return len(slices.DeleteFunc(s.Compute.Requests(gce.Delete), func(q gce.Request) bool { return q.VM != "unsent" })) > 1
	})
	carryOn()
	s.wantEachRecycledOnce(standby)
}

func TestAReplacementThatCameWhileNobodyLedIsNotDeleted(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddNode("old", rig.Due)
	s.Compute.Inject(gce.Fault{Verb: gce.Delete, Hang: true, Apply: true, Times: 1})
	p := s.Start("LEADER_ELECT=false")
	s.Eventually("the replacement", func() bool {
		vm, _ := s.Compute.VM("old")
		return len(s.Deleted()) == 1 && vm.Status == "RUNNING"
	})
	p.Kill()
	// Now neither the request id nor the instance id would protect the namesake.
	s.Compute.ExpireOperations()
	s.Compute.IgnoreIDs()

	p = s.Start("LEADER_ELECT=false")
	awaitEnd(p, "old", fleet.Recycled)
	p.AwaitPasses()
	s.wantDeletions("old")
	s.wantInService("old")
	equal(t, "writes to the lease", s.Writes("leases"), nil)
}

func TestSIGTERMReleasesTheLeaseAndASuccessorResumes(t *testing.T) {
	s := stage(t, rig.Options{})
	p, carryOn := s.holdInEveryPhase(func() *rig.Process { return s.Start() })
	mentions(t, *s.lease().Spec.HolderIdentity, p.Name)

	equal(t, "the exit code", p.Stop().Code, 0)
	// Had it waited for the requests that hang, it would have told of their end.
	equal(t, "failures told of", p.Logs(rig.Entry{Reason: fleet.ReasonRetrying}), nil)
	equal(t, "the lease's holder", *s.lease().Spec.HolderIdentity, "")
	for _, name := range inEveryPhase {
		equal(t, name+" is cordoned", s.Cordoned(name), true)
	}
	carryOn()
	s.wantEachRecycledOnce(s.Start())
}

func TestAStandbyIsReadyAndWritesNothing(t *testing.T) {
	s := stage(t, rig.Options{})
	s.AddBystander()
	leader := s.Start().AwaitLead()
	var leaseReads, writes atomic.Int32
	proxy := s.Proxy(t, s.Account)
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.Method != http.MethodGet {
			writes.Add(1)
		} else if strings.Contains(r.URL.Path, "/leases/") {
			leaseReads.Add(1)
		}
		server.ServeHTTP(w, r)
	})
	standby := s.Start("KUBECONFIG=" + proxy.Kubeconfig)
	standby.Eventually("readiness", standby.Ready)

	s.Add(due("old"))
	awaitEnd(leader, "old", fleet.Recycled)
	standby.Eventually("a second look at the lease", func() bool { return leaseReads.Load() > 1 })
	s.awaitNote(standby, "bystander")
	equal(t, "the standby's writes", writes.Load(), 0)
	equal(t, "who leads", []float64{leader.Metric("node_recycler_leader"), standby.Metric("node_recycler_leader")}, []float64{1, 0})
	equal(t, "the standby's plan gauges", standby.Series("node_recycler_nodes"), nil)
	s.wantDeletions("old")

	leader.Stop()
	s.Add(due("next"))
	awaitEnd(standby, "next", fleet.Recycled)
}

func TestALeaderThatLosesTheLeaseStops(t *testing.T) {
	s := stage(t, rig.Options{})
	s.Add(due("old"))
	s.AddPod("web", "old", rig.Lingering)
	p := s.Start()
	s.AwaitTerminating("web")
	holder := func(name string, seconds int32) {
		must(t, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			lease := s.lease()
			lease.Spec.HolderIdentity, lease.Spec.LeaseDurationSeconds, lease.Spec.RenewTime = &name, &seconds, new(metav1.NowMicro())
			_, err := s.Admin.CoordinationV1().Leases(rig.Namespace).Update(t.Context(), lease, metav1.UpdateOptions{})
			return err
		}))
	}
	leaseRequests := func(verb string, since time.Time) int {
		return len(slices.DeleteFunc(s.Asked(), func(q testenv.Request) bool {
			return q.Resource != "leases" || q.Verb != verb || q.Time.Before(since)
		}))
	}

	holder("another", 3600)
	taken := time.Now()
	p.AwaitLog(rig.Entry{Message: "Lost the lease"})
	if n := leaseRequests("update", taken); n > 1 {
		t.Errorf("it tried %d times to renew a lease that was another's", n)
	}
	writes, lost := len(s.Writes()), time.Now()
	s.RemovePod("web")
	s.Add(due("next"))
	p.Eventually("two more looks at the lease", func() bool { return leaseRequests("get", lost) >= 2 })
	equal(t, "writes without the lease", s.Writes()[writes:], nil)
	s.wantDeletions()
	equal(t, "leading", p.Metric("node_recycler_leader"), 0)

	holder("", 1)
	awaitEnd(p, "old", fleet.Recycled)
	awaitEnd(p, "next", fleet.Recycled)
}
