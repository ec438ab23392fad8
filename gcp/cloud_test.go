package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

var _ fleet.Provider = (*Cloud)(nil)

func TestMain(m *testing.M) {
	// The SDK must never find a real metadata server, wherever the tests run.
	if err := os.Setenv("GCE_METADATA_HOST", "127.0.0.1:1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// fixture is a Cloud that talks to a stand-in through the real SDK.
type fixture struct {
	*Cloud
	api *gce.Compute

	mu    sync.Mutex
	calls []fleet.Call
}

func setUp(t *testing.T) *fixture {
	t.Helper()
	f := &fixture{api: gce.NewCompute()}
	t.Cleanup(f.api.Close)
	f.Cloud = New(Options{Endpoint: f.api.URL, Observe: func(c fleet.Call) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls = append(f.calls, c)
	}})
	return f
}

func (f *fixture) add(vm gce.VM) *fleet.Node {
	vm = f.api.Add(vm)
	return &fleet.Node{Name: vm.Name, ProviderID: vm.ProviderID(), InstanceID: strconv.FormatUint(vm.ID, 10)}
}

var errTransient = errors.New("none of the typed errors")

// wantError checks that err is of that kind and of no other.
func wantError(t *testing.T, err, want error) {
	t.Helper()
	if (err == nil) != (want == nil) {
		t.Fatalf("error = %v, want %v", err, want)
	}
	for _, kind := range []error{fleet.ErrGone, fleet.ErrConflict, fleet.ErrDenied, fleet.ErrRefused, fleet.ErrRateLimited, fleet.ErrCredentials} {
		if errors.Is(err, kind) != errors.Is(want, kind) {
			t.Fatalf("error = %v, want %v", err, want)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for limit := time.Now().Add(30 * time.Second); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(limit) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func TestLookupAndLookupAllReturnTheSameVM(t *testing.T) {
	created := time.Date(2026, 3, 1, 8, 0, 0, 0, time.UTC)
	later, end := created.Add(50*time.Hour), created.Add(54*time.Hour)
	const regional = "projects/1/regions/europe-west1/instanceGroupManagers/web"
	cases := map[string]struct {
		vm   gce.VM
		want fleet.VM
	}{
		"standard":    {gce.VM{}, fleet.VM{}},
		"preemptible": {gce.VM{Preemptible: true}, fleet.VM{Class: fleet.Preemptible}},
		"spot":        {gce.VM{Spot: true, Preemptible: true}, fleet.VM{Class: fleet.Spot}},
		"restarted":   {gce.VM{Started: later.Add(999 * time.Millisecond)}, fleet.VM{Started: later}},
		"limited":     {gce.VM{Terminates: later}, fleet.VM{Terminates: later}},
		"protected":   {gce.VM{Protected: true}, fleet.VM{Protected: true}},
		"stopping":    {gce.VM{Status: "STOPPING"}, fleet.VM{}},
		"scoped":      {gce.VM{Project: "example.com:shop"}, fleet.VM{}},
		"grouped": {
			gce.VM{Group: "web", ScriptBytes: 200_000},
			fleet.VM{Group: "projects/" + gce.ProjectNumber + "/zones/" + gce.Zone + "/instanceGroupManagers/web"},
		},
		"regional":  {gce.VM{CreatedBy: regional}, fleet.VM{Group: regional}},
		"by-hand":   {gce.VM{CreatedBy: "terraform"}, fleet.VM{}},
		"unmanaged": {gce.VM{CreatedBy: "projects/1/zones/z/instanceGroups/web"}, fleet.VM{}},
		"bad-path":  {gce.VM{CreatedBy: "projects/../zones/z/instanceGroupManagers/web"}, fleet.VM{}},
		"migrating": {gce.VM{Migrates: true, Maintenance: gce.Maintenance{Start: later, End: end}}, fleet.VM{}},
		"maintained": {gce.VM{Maintenance: gce.Maintenance{Start: later, End: end}}, fleet.VM{Notices: []fleet.Notice{{
			ID: "compute/maintenance", Kind: fleet.ScheduledEvent, Source: fleet.SourceCompute,
			Detail: "host maintenance (scheduled)", Deadline: later, Ends: end,
		}}}},
	}
	f := setUp(t)
	var nodes []*fleet.Node
	for name, c := range cases {
		c.vm.Name, c.vm.Created = name, created
		nodes = append(nodes, f.add(c.vm))
	}
	listed := f.lookupAll(t, nodes)
	for _, n := range nodes {
		want := cases[n.Name].want
		want.ID, want.Running = n.InstanceID, n.Name != "stopping"
		if want.Started.IsZero() {
			want.Started = created
		}
		got, err := f.Lookup(t.Context(), n)
		wantError(t, err, nil)
		if diff := cmp.Diff(want, got) + cmp.Diff(want, listed[n.Name].vm); diff != "" {
			t.Errorf("%s (-want +got):\n%s", n.Name, diff)
		}
		if got.Started.Location() != time.UTC {
			t.Errorf("%s: start is in %v", n.Name, got.Started.Location())
		}
	}
}

func TestInvalidProviderIDsAreRefusedWithoutARequest(t *testing.T) {
	f := setUp(t)
	for _, id := range []string{
		"", "shop/zone/web", "aws:///us-east-1a/i-1", "gce://", "gce://shop/zone", "gce://shop//web", "gce://shop/zone/web/",
		"gce://shop/zone/web/stop", "gce://shop/../web", "gce://../zone/web", "gce://shop/zone/web?x=1", "gce://shop/zone/w%2Fb",
		"gce://shop/zone/Web", "gce://shop/zone/web\n", "gce://shop/zone/12345", "gce://:shop/zone/web", "gce://a.com:b:c/zone/web",
		"gce://shop/zone/" + strings.Repeat("w", 64),
	} {
		n := &fleet.Node{ProviderID: id}
		_, lookup := f.Lookup(t.Context(), n)
		_, deletion := f.Delete(t.Context(), n, deletionOf("1", firstRequest))
		_, poll := f.Poll(t.Context(), n, "operation-1")
		for _, err := range []error{lookup, deletion, poll} {
			wantError(t, err, fleet.ErrRefused)
		}
	}
	if got := f.api.Requests(); len(got) > 0 {
		t.Errorf("requests were made: %v", got)
	}
}

func TestErrorsAreClassifiedAndNeverRetried(t *testing.T) {
	detailed := func(reason, info string) string {
		return fmt.Sprintf(`{"error":{"code":403,"message":"No.","errors":[{"reason":%q}],
			"details":[{"@type":"type.googleapis.com/google.rpc.ErrorInfo","reason":%q}]}}`, reason, info)
	}
	for name, c := range map[string]struct {
		fault gce.Fault
		want  error
	}{
		"no such VM":      {gce.Fault{Status: 404, Reason: "notFound", Message: "The resource 'projects/shop/zones/z/instances/web' was not found"}, fleet.ErrGone},
		"no such project": {gce.Fault{Status: 404, Reason: "notFound", Message: "The resource 'projects/shop' was not found"}, fleet.ErrRefused},
		"no such zone":    {gce.Fault{Status: 404, Reason: "notFound", Message: "The resource 'projects/shop/zones/z' was not found"}, fleet.ErrRefused},
		"no such method":  {gce.Fault{Status: 404, Reason: "notFound", Message: "Method not found."}, fleet.ErrRefused},
		"a proxy's 404":   {gce.Fault{Status: 404, Body: "<html>Not Found</html>"}, errTransient},
		"a gateway's 404": {gce.Fault{Status: 404, Body: `{"error":{"message":"no route"}}`}, fleet.ErrRefused},
		"a proxy's 403":   {gce.Fault{Status: 403, Body: "<html>No permission</html>"}, errTransient},
		"denied":          {gce.Fault{Status: 403, Reason: "forbidden"}, fleet.ErrDenied},
		"denied by IAM":   {gce.Fault{Status: 403, Body: detailed("forbidden", "IAM_PERMISSION_DENIED")}, fleet.ErrDenied},
		"API disabled":    {gce.Fault{Status: 403, Reason: "accessNotConfigured"}, fleet.ErrRefused},
		"perimeter":       {gce.Fault{Status: 403, Body: detailed("forbidden", "SECURITY_POLICY_VIOLATED")}, fleet.ErrRefused},
		"narrow scopes":   {gce.Fault{Status: 403, Body: detailed("insufficientPermissions", "ACCESS_TOKEN_SCOPE_INSUFFICIENT")}, fleet.ErrCredentials},
		"bad token":       {gce.Fault{Status: 401, Reason: "authError"}, fleet.ErrCredentials},
		"rate quota":      {gce.RateLimited(""), fleet.ErrRateLimited},
		"too many":        {gce.Fault{Status: 429, Body: "slow down"}, fleet.ErrRateLimited},
		"invalid":         {gce.Fault{Status: 400, Reason: "invalid", Message: "two\nlines \x1b[31m"}, fleet.ErrRefused},
		"timed out":       {gce.Fault{Status: 408}, errTransient},
		"unavailable":     {gce.Fault{Status: 503}, errTransient},
		"internal":        {gce.Fault{Status: 500, Reason: "internalError"}, errTransient},
		"a login page":    {gce.Fault{Status: 200, Body: "<html>Sign in</html>"}, errTransient},
		"dropped":         {gce.Fault{Drop: true}, errTransient},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(gce.VM{Name: "web"})
			c.fault.Times = 1
			f.api.Inject(c.fault)
			_, err := f.Lookup(t.Context(), n)
			wantError(t, err, c.want)
			if strings.ContainsAny(err.Error(), "\n\x1b") {
				t.Errorf("error is not one plain line: %q", err)
			}
			if len(f.calls) != 1 || f.calls[0].API != "gce" {
				t.Fatalf("observed %v, want one call to gce", f.calls)
			}
			if errors.Is(c.want, fleet.ErrGone) {
				c.want = nil
			}
			wantError(t, f.calls[0].Err, c.want)
		})
	}
}

func TestAnEmptyResponseIsAnError(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web"})
	f.api.Inject(gce.Fault{Status: http.StatusOK, Body: "{}"})
	_, err := f.Lookup(t.Context(), n)
	wantError(t, err, errTransient)
	_, err = f.GroupSize(t.Context(), "projects/1/zones/z/instanceGroupManagers/web")
	wantError(t, err, errTransient)
	_, err = f.Delete(t.Context(), n, deletionOf(n.InstanceID, firstRequest))
	wantError(t, err, errTransient)
}

func TestAHangingRequestTimesOut(t *testing.T) {
	f := setUp(t)
	f.timeout = 50 * time.Millisecond
	nodes := f.addMany(gce.Zone, maxGets+1)
	f.api.Inject(gce.Fault{Hang: true})
	_, lookup := f.Lookup(t.Context(), nodes[0])
	_, deletion := f.Delete(t.Context(), nodes[0], deletionOf(nodes[0].InstanceID, firstRequest))
	for _, err := range []error{lookup, deletion, f.lookupAll(t, nodes)[nodes[0].Name].err} {
		wantError(t, err, errTransient)
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("error = %v, want a timeout", err)
		}
	}
}

func TestGroupSize(t *testing.T) {
	f := setUp(t)
	for _, size := range []int{3, 0} {
		f.api.UpdateGroup("web", func(g *gce.Group) { g.TargetSize = size })
		for _, group := range []string{"projects/1/zones/z/instanceGroupManagers/web", "projects/1/regions/r/instanceGroupManagers/web"} {
			if got, err := f.GroupSize(t.Context(), group); got != size || err != nil {
				t.Errorf("GroupSize(%s) = %d, %v; want %d", group, got, err, size)
			}
		}
	}
	_, err := f.GroupSize(t.Context(), "projects/1/zones/z/instanceGroupManagers/other")
	wantError(t, err, fleet.ErrGone)
	_, err = f.GroupSize(t.Context(), "default-pool")
	wantError(t, err, fleet.ErrRefused)
}
