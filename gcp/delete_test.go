package gcp

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

const (
	firstRequest  = "6f1c1c0e-3b0a-4d55-9d57-000000000001"
	secondRequest = "6f1c1c0e-3b0a-4d55-9d57-000000000002"
)

func deletionOf(instanceID, requestID string) fleet.Deletion {
	return fleet.Deletion{InstanceID: instanceID, RequestID: requestID, Confirm: func() error { return nil }}
}

func (f *fixture) mustDelete(t *testing.T, n *fleet.Node, requestID string) string {
	t.Helper()
	operation, err := f.Delete(t.Context(), n, deletionOf(n.InstanceID, requestID))
	wantError(t, err, nil)
	return operation
}

func (f *fixture) await(t *testing.T, n *fleet.Node, operation string) (err error) {
	t.Helper()
	eventually(t, "the operation", func() (done bool) {
		done, err = f.Poll(t.Context(), n, operation)
		return done || err != nil
	})
	return err
}

// wantDeletes checks what was put in the path of each delete request.
func (f *fixture) wantDeletes(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	for _, r := range f.api.Requests(gce.Delete) {
		got = append(got, r.Target)
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("delete requests (-want +got):\n%s", diff)
	}
}

func TestADeletionIsDoneOnlyWhenItsOperationIs(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web", Group: "pool"})
	replaced := make(chan gce.VM, 1)
	f.api.OnReplace(func(_, vm gce.VM) { replaced <- vm })
	f.api.UpdateGroup("pool", func(g *gce.Group) { g.Stockout = true })
	f.api.HoldOperations()

	operation := f.mustDelete(t, n, firstRequest)
	if done, err := f.Poll(t.Context(), n, operation); done || err != nil {
		t.Fatalf("Poll of a running operation = %v, %v", done, err)
	}
	f.api.ReleaseOperations()
	wantError(t, f.await(t, n, operation), nil)
	_, err := f.Lookup(t.Context(), n)
	wantError(t, err, fleet.ErrGone)
	f.wantDeletes(t, n.InstanceID)

	f.api.UpdateGroup("pool", func(g *gce.Group) { g.Stockout = false })
	eventually(t, "the replacement", func() bool { return len(replaced) == 1 })
	want := strconv.FormatUint((<-replaced).ID, 10)
	if vm, err := f.Lookup(t.Context(), n); err != nil || vm.ID != want || want == n.InstanceID {
		t.Errorf("Lookup = %+v, %v; want the new VM %s", vm, err, want)
	}

	f.api.ExpireOperations()
	_, err = f.Poll(t.Context(), n, operation)
	wantError(t, err, fleet.ErrGone)
}

func TestARepeatedRequestDeletesOnce(t *testing.T) {
	for name, byName := range map[string]bool{"by id": false, "by name": true} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(gce.VM{Name: "web", Group: "pool"})
			lost := gce.Fault{Verb: gce.Delete, Times: 1, Apply: true, Status: 504}
			if byName {
				f.api.IgnoreIDs()
				lost.Skip = 1
			}
			f.api.Inject(lost)
			_, err := f.Delete(t.Context(), n, deletionOf(n.InstanceID, firstRequest))
			wantError(t, err, errTransient)
			eventually(t, "the replacement", func() bool {
				vm, _ := f.Lookup(t.Context(), n)
				return vm.Running
			})
			wantError(t, f.await(t, n, f.mustDelete(t, n, firstRequest)), nil)
			if got := f.api.Deletions(); len(got) != 1 || got[0].RequestID != firstRequest {
				t.Errorf("deletions = %+v, want one", got)
			}
		})
	}
}

func TestAReplacementWithTheSameNameIsNotDeleted(t *testing.T) {
	for name, c := range map[string]struct {
		prepare func(*gce.Compute)
		want    error
	}{
		"ids work":        {func(*gce.Compute) {}, fleet.ErrGone},
		"ids are unknown": {(*gce.Compute).IgnoreIDs, fleet.ErrGone},
		"delete-only":     {func(api *gce.Compute) { api.SetRole(gce.DeleteOnlyRole()) }, fleet.ErrGone},
		"get fails":       {func(api *gce.Compute) { api.Inject(gce.Fault{Verb: gce.Get, Status: 503}) }, errTransient},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			old := f.add(gce.VM{Name: "web"})
			f.add(gce.VM{Name: "web"})
			c.prepare(f.api)
			_, err := f.Delete(t.Context(), old, deletionOf(old.InstanceID, firstRequest))
			wantError(t, err, c.want)
			f.wantDeletes(t, old.InstanceID)
		})
	}
}

func TestTheNameIsUsedIfComputeRejectsTheID(t *testing.T) {
	for name, prepare := range map[string]func(*gce.Compute){
		"404": (*gce.Compute).IgnoreIDs,
		"400": func(api *gce.Compute) { api.Inject(gce.Fault{Times: 1, Status: 400, Reason: "invalid"}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(gce.VM{Name: "web"})
			prepare(f.api)
			wantError(t, f.await(t, n, f.mustDelete(t, n, firstRequest)), nil)
			f.wantDeletes(t, n.InstanceID, "web")
		})
	}
}

func TestNothingIsSentWithoutAnID(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web"})
	for _, id := range []string{"", "web", "0", "-1", "+1", "1/2", "99999999999999999999"} {
		_, err := f.Delete(t.Context(), n, deletionOf(id, firstRequest))
		wantError(t, err, fleet.ErrRefused)
	}
	f.wantDeletes(t)
}

func TestRejectedDeletions(t *testing.T) {
	for name, c := range map[string]struct {
		vm   gce.VM
		role []string
		want error
	}{
		"protected": {gce.VM{Name: "web", Protected: true}, gce.FullRole(), fleet.ErrRefused},
		"not ready": {gce.VM{Name: "web", Status: "STOPPING"}, gce.FullRole(), fleet.ErrRefused},
		"denied":    {gce.VM{Name: "web"}, gce.RoleWithout(gce.Delete), fleet.ErrDenied},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(c.vm)
			f.api.SetRole(c.role)
			_, err := f.Delete(t.Context(), n, deletionOf(n.InstanceID, firstRequest))
			wantError(t, err, c.want)
			f.wantDeletes(t, n.InstanceID)
		})
	}
}

func TestAFailedOperationNeedsANewRequestID(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web"})
	f.api.FailOperations("INTERNAL_ERROR", "the host did not answer")
	err := f.await(t, n, f.mustDelete(t, n, firstRequest))
	wantError(t, err, fleet.ErrRefused)
	if !strings.Contains(err.Error(), "INTERNAL_ERROR: the host did not answer") {
		t.Errorf("error lacks the cloud's message: %v", err)
	}

	f.api.FailOperations("", "")
	_, err = f.Delete(t.Context(), n, deletionOf(n.InstanceID, firstRequest))
	wantError(t, err, fleet.ErrRefused)
	wantError(t, f.await(t, n, f.mustDelete(t, n, secondRequest)), nil)
}

func TestPollReadsHowAnOperationEnded(t *testing.T) {
	ended := func(rest string) gce.Fault {
		return gce.Fault{Status: 200, Body: `{"name":"operation-1","status":"DONE"` + rest + `}`}
	}
	for name, c := range map[string]struct {
		response gce.Fault
		want     error
	}{
		"success":             {ended(``), nil},
		"VM already gone":     {ended(`,"httpErrorStatusCode":404,"error":{"errors":[{"code":"RESOURCE_NOT_FOUND"}]}`), nil},
		"only an error":       {ended(`,"error":{"errors":[{"code":"QUOTA_EXCEEDED"}]}`), fleet.ErrRefused},
		"only a status":       {ended(`,"httpErrorStatusCode":500`), fleet.ErrRefused},
		"two errors":          {ended(`,"error":{"errors":[{"code":"RESOURCE_NOT_FOUND"},{"code":"INTERNAL_ERROR"}]}`), fleet.ErrRefused},
		"the poll is refused": {gce.Fault{Status: 403, Reason: "accessNotConfigured"}, errTransient},
		"the poll is denied":  {gce.Fault{Status: 403, Reason: "forbidden"}, fleet.ErrDenied},
		"unavailable":         {gce.Fault{Status: 503, Times: 1}, errTransient},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			f.api.Inject(c.response)
			done, err := f.Poll(t.Context(), f.add(gce.VM{Name: "web"}), "operation-1")
			wantError(t, err, c.want)
			if done != (c.want == nil) {
				t.Errorf("done = %v", done)
			}
		})
	}
}

func TestConfirmIsCalledRightBeforeEachDeleteRequest(t *testing.T) {
	// This wraps ErrGone, which must not be mistaken for Compute's answer about the id.
	refusal := fmt.Errorf("the Node is %w", fleet.ErrGone)
	for name, c := range map[string]struct {
		refuseAt int // which call of Confirm fails; 0 for none
		want     string
	}{
		"confirmed twice":         {0, "confirm instances.delete instances.get confirm instances.delete"},
		"refused before the id":   {1, "confirm"},
		"refused before the name": {2, "confirm instances.delete instances.get confirm"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(gce.VM{Name: "web"})
			f.api.IgnoreIDs()
			var order []string
			var requests, confirms int
			addNewRequests := func() {
				for _, r := range f.api.Requests()[requests:] {
					order, requests = append(order, string(r.Verb)), requests+1
				}
			}
			_, err := f.Delete(t.Context(), n, fleet.Deletion{InstanceID: n.InstanceID, Confirm: func() error {
				addNewRequests()
				order = append(order, "confirm")
				if confirms++; confirms == c.refuseAt {
					return refusal
				}
				return nil
			}})
			addNewRequests()
			if got := strings.Join(order, " "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
			if errors.Is(err, refusal) != (c.refuseAt > 0) || len(f.calls) != requests {
				t.Errorf("error = %v; %d calls were observed for %d requests", err, len(f.calls), requests)
			}
		})
	}
}
