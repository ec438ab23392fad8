package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

type lookupResult struct {
	vm  fleet.VM
	err error
}

// lookupAll checks that every node is reported exactly once.
func (f *fixture) lookupAll(t *testing.T, nodes []*fleet.Node) map[string]lookupResult {
	t.Helper()
	got := map[string]lookupResult{}
	f.LookupAll(t.Context(), nodes, func(n *fleet.Node, vm fleet.VM, err error) {
		if _, again := got[n.Name]; again {
			t.Errorf("%s was reported twice", n.Name)
		}
		got[n.Name] = lookupResult{vm, err}
	})
	if len(got) != len(nodes) {
		t.Fatalf("%d of %d nodes were reported", len(got), len(nodes))
	}
	return got
}

func (f *fixture) addMany(zone string, count int) []*fleet.Node {
	nodes := make([]*fleet.Node, count)
	for i := range nodes {
		nodes[i] = f.add(gce.VM{Name: fmt.Sprintf("%s-%04d", zone, i), Zone: zone, Group: zone})
	}
	return nodes
}

func wantResults(t *testing.T, got map[string]lookupResult, nodes []*fleet.Node, want error) {
	t.Helper()
	for _, n := range nodes {
		wantError(t, got[n.Name].err, want)
		if want == nil && got[n.Name].vm.ID != n.InstanceID {
			t.Fatalf("%s has VM %q, want %q", n.Name, got[n.Name].vm.ID, n.InstanceID)
		}
	}
}

func (f *fixture) wantRequests(t *testing.T, verb gce.Verb, want int) {
	t.Helper()
	if got := len(f.api.Requests(verb)); got != want {
		t.Errorf("%d requests for %s, want %d", got, verb, want)
	}
}

func TestLookupAllOf5000VMsTakesFewerThan99Requests(t *testing.T) {
	f := setUp(t)
	var nodes []*fleet.Node
	for _, zone := range []string{"a", "b", "c"} {
		nodes = append(nodes, f.addMany(zone, 1667)...)
	}
	wantResults(t, f.lookupAll(t, nodes), nodes, nil)
	f.wantRequests(t, gce.List, 69)
	f.wantRequests(t, gce.Get, 0)
	if len(f.calls) != 69 {
		t.Errorf("%d calls were observed, want 69", len(f.calls))
	}
}

func TestLookupAllOfAFewNodesDoesNotListTheirZone(t *testing.T) {
	f := setUp(t)
	nodes := f.addMany("a", 50)[:2]
	twin := *nodes[0]
	twin.Name = "same-provider-id"
	nodes = append(nodes, &twin)
	wantResults(t, f.lookupAll(t, nodes), nodes, nil)
	f.wantRequests(t, gce.List, 0)
	f.wantRequests(t, gce.Get, 2)
}

func TestLookupAllFailuresAffectOnlyTheirNodes(t *testing.T) {
	f := setUp(t)
	healthy, down, partial := f.addMany("healthy", 30), f.addMany("down", 30), f.addMany("partial", pageSize+30)
	emptied, odd := f.addMany("emptied", 30), []*fleet.Node{{Name: "odd", ProviderID: "gce://odd"}}
	for _, n := range append(healthy[:1:1], emptied...) {
		f.api.Remove(n.Name)
	}
	f.api.Inject(gce.Fault{Zone: "down", Status: 503})
	f.api.Inject(gce.Fault{Zone: "partial", Skip: 1, Status: 429})

	var nodes []*fleet.Node
	for _, part := range [][]*fleet.Node{odd, healthy, down, partial, emptied} {
		nodes = append(nodes, part...)
	}
	got := f.lookupAll(t, nodes)
	wantResults(t, got, odd, fleet.ErrRefused)
	wantResults(t, got, healthy[:1], fleet.ErrGone)
	wantResults(t, got, healthy[1:], nil)
	wantResults(t, got, down, errTransient)
	wantResults(t, got, partial[:pageSize], nil)
	wantResults(t, got, partial[pageSize:], fleet.ErrRateLimited)
	wantResults(t, got, emptied, fleet.ErrGone)
	f.wantRequests(t, gce.Get, 1)
}

func TestLookupAllFallsBackToGets(t *testing.T) {
	for name, breakList := range map[string]func(*gce.Compute){
		"list denied":     func(api *gce.Compute) { api.SetRole(gce.RoleWithout(gce.List)) },
		"list not served": func(api *gce.Compute) { api.Inject(gce.Fault{Verb: gce.List, Status: 404, Body: "not found"}) },
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			nodes := f.addMany("a", 21)
			breakList(f.api)
			f.api.Inject(gce.Fault{VM: nodes[0].Name, Status: 403, Reason: "forbidden"})
			got := f.lookupAll(t, nodes)
			wantResults(t, got, nodes[:1], fleet.ErrDenied)
			wantResults(t, got, nodes[1:], nil)
		})
	}
}

func TestLookupAllUnderADeleteOnlyRoleStopsAfterAFewRequests(t *testing.T) {
	f := setUp(t)
	nodes := f.addMany("a", 1000)
	f.api.SetRole(gce.DeleteOnlyRole())
	wantResults(t, f.lookupAll(t, nodes), nodes, fleet.ErrDenied)
	f.wantRequests(t, gce.List, 1)
	f.wantRequests(t, gce.Get, maxGets)
}

func TestAHangingListEndsWithItsContext(t *testing.T) {
	f := setUp(t)
	f.timeout = time.Hour
	nodes := f.addMany("a", 10)
	f.api.Inject(gce.Fault{Hang: true})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	errs := make(chan error, len(nodes))
	go f.LookupAll(ctx, nodes, func(_ *fleet.Node, _ fleet.VM, err error) { errs <- err })
	eventually(t, "the list", func() bool { return len(f.api.Requests(gce.List)) == 1 })
	cancel()
	eventually(t, "LookupAll to return", func() bool { return len(errs) == len(nodes) })
	if err := <-errs; !errors.Is(err, context.Canceled) {
		t.Errorf("error = %v, want a cancellation", err)
	}
	if len(f.calls) > 0 {
		t.Errorf("our own cancellation was reported as a call to the API: %v", f.calls)
	}
}

func TestAListAsksForFewFieldsAndLimitsTheSizeOfTheResponse(t *testing.T) {
	headers := make(chan http.Header, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		headers <- r.Header
		_, _ = w.Write(make([]byte, maxListResponse+1))
	}))
	defer server.Close()
	_, _, err := New(Options{Endpoint: server.URL}).listPage(t.Context(), zoneRef{"shop", "a"}, pageSize, "")
	if err == nil || !strings.Contains(err.Error(), "larger than the limit of 64 MiB") {
		t.Errorf("error = %v, want one that names the limit", err)
	}
	if h := <-headers; !strings.HasPrefix(h.Get("X-Goog-FieldMask"), "nextPageToken,items.id,items.name,") || !strings.Contains(h.Get("User-Agent"), "gzip") {
		t.Errorf("the request has no field mask, or does not ask for compression: %v", h)
	}
}
