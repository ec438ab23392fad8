package gcp

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

var _ fleet.Surger = (*Cloud)(nil)

const (
	pool         = "projects/" + gce.ProjectNumber + "/zones/" + gce.Zone + "/instanceGroupManagers/pool"
	regionalPool = "projects/1/regions/europe-west1/instanceGroupManagers/pool"
)

func confirmed() error { return nil }

// setUpPool returns a group of the VMs "other" and "web", and the node of "web".
func setUpPool(t *testing.T) (*fixture, *fleet.Node) {
	t.Helper()
	f := setUp(t)
	f.add(gce.VM{Name: "other", Group: "pool", Preemptible: true})
	return f, f.add(gce.VM{Name: "web", Group: "pool", Preemptible: true})
}

// wantPool checks the group's VMs, and that its target size is their number.
func (f *fixture) wantPool(t *testing.T, want ...string) {
	t.Helper()
	got, err := f.GroupVMs(t.Context(), pool)
	wantError(t, err, nil)
	if diff := cmp.Diff(want, got); diff != "" || f.api.GroupSize("pool") != len(want) {
		t.Errorf("the group has size %d, want %d (-want +got):\n%s", f.api.GroupSize("pool"), len(want), diff)
	}
}

func (f *fixture) wantSent(t *testing.T, verb gce.Verb, want int) {
	t.Helper()
	if got := len(f.api.Requests(verb)); got != want {
		t.Errorf("%d requests for %s, want %d", got, verb, want)
	}
}

func TestAddVMReturnsBeforeTheVMExistsAndAddsItOnce(t *testing.T) {
	f, _ := setUpPool(t)
	created := make(chan gce.VM, 1)
	f.api.OnCreate(func(vm gce.VM) { created <- vm })
	f.api.UpdateGroup("pool", func(g *gce.Group) { g.Stockout, g.PageSize = true, 1 })
	for _, requestID := range []string{firstRequest, firstRequest, secondRequest} {
		wantError(t, f.AddVM(t.Context(), pool, "extra", requestID), nil)
		f.wantPool(t, "extra", "other", "web")
	}
	if sent := f.api.Requests(gce.CreateMembers); len(sent) != 1 || sent[0].RequestID != firstRequest || sent[0].VM != "extra" {
		t.Errorf("requests = %+v, want one for extra, with the first id", sent)
	}
	if _, exists := f.api.VM("extra"); exists {
		t.Error("the VM exists during a stock-out")
	}
	f.api.UpdateGroup("pool", func(g *gce.Group) { g.Stockout = false })
	if vm := <-created; vm.Name != "extra" || !vm.Preemptible || vm.GroupRef() != pool {
		t.Errorf("created %+v, want a VM like the group's others", vm)
	}
}

func TestAddVMSucceedsIfAnEarlierRequestTookEffectMeanwhile(t *testing.T) {
	f, _ := setUpPool(t)
	wantError(t, f.AddVM(t.Context(), pool, "extra", firstRequest), nil)
	f.api.Inject(gce.Fault{Verb: gce.ListMembers, Times: 1, Status: 200, Body: "{}"})
	wantError(t, f.AddVM(t.Context(), pool, "extra", secondRequest), nil)
	f.wantSent(t, gce.CreateMembers, 2)
	f.wantPool(t, "extra", "other", "web")
}

func TestRemoveVMLowersTheSizeOnce(t *testing.T) {
	f, _ := setUpPool(t)
	f.api.UpdateGroup("pool", func(g *gce.Group) { g.Stockout = true })
	f.api.HoldOperations()
	wantError(t, f.AddVM(t.Context(), pool, "extra", firstRequest), nil)
	for _, name := range []string{"extra", "extra", "web", "web", "unknown"} {
		wantError(t, f.RemoveVM(t.Context(), pool, name, confirmed), nil)
	}
	f.wantPool(t, "other")
	f.wantSent(t, gce.DeleteMembers, 2)

	errLost := errors.New("the lease was lost")
	if err := f.RemoveVM(t.Context(), pool, "other", func() error { return errLost }); !errors.Is(err, errLost) {
		t.Errorf("error = %v, want that of confirm", err)
	}
	f.wantSent(t, gce.DeleteMembers, 2)
}

func TestAChangeOfAGroupSaysThatNothingWasDoneOnlyIfThatIsKnown(t *testing.T) {
	inject := func(faults ...gce.Fault) func(*gce.Compute) {
		return func(api *gce.Compute) {
			for _, fault := range faults {
				api.Inject(fault)
			}
		}
	}
	role := func(without gce.Verb) func(*gce.Compute) {
		return func(api *gce.Compute) { api.SetRole(gce.RoleWithout(without)) }
	}
	fail := func(api *gce.Compute) { api.FailOperations("QUOTA_EXCEEDED", "No CPUs.") }
	laterListsDenied := gce.Fault{Verb: gce.ListMembers, Skip: 1, Status: 403, Reason: "forbidden"}
	for name, c := range map[string]struct {
		prepare     func(*gce.Compute)
		want        error
		size, sends int
	}{
		"no permission":          {role(gce.CreateMembers), fleet.ErrDenied, 2, 1},
		"may not list":           {role(gce.ListMembers), fleet.ErrDenied, 2, 0},
		"may not poll":           {role(gce.GetOperation), nil, 3, 1},
		"rate limited":           {inject(gce.RateLimited(gce.CreateMembers)), fleet.ErrRateLimited, 2, 1},
		"the operation fails":    {fail, fleet.ErrRefused, 2, 1},
		"fails, and cannot list": {func(api *gce.Compute) { fail(api); api.Inject(laterListsDenied) }, errTransient, 2, 1},
		"the reply is lost":      {inject(gce.Fault{Verb: gce.CreateMembers, Apply: true, Status: 503}), errTransient, 3, 1},
		"reads fail afterwards":  {inject(gce.RateLimited(gce.GetOperation), laterListsDenied), errTransient, 3, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f, _ := setUpPool(t)
			c.prepare(f.api)
			wantError(t, f.AddVM(t.Context(), pool, "extra", firstRequest), c.want)
			eventually(t, "the group's size", func() bool { return f.api.GroupSize("pool") == c.size })
			f.wantSent(t, gce.CreateMembers, c.sends)
		})
	}
}

func TestWaitsForAGroupEndWithTheContextOrTheTimeout(t *testing.T) {
	for _, verb := range []gce.Verb{gce.ListMembers, gce.CreateMembers, gce.GetOperation} {
		f, _ := setUpPool(t)
		f.api.Inject(gce.Fault{Verb: verb, Hang: true})
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan error, 1)
		go func() { result <- f.AddVM(ctx, pool, "extra", firstRequest) }()
		eventually(t, "the request", func() bool { return len(f.api.Requests(verb)) > 0 })
		cancel()
		eventually(t, "AddVM to return", func() bool { return len(result) > 0 })
		if err := <-result; !errors.Is(err, context.Canceled) {
			t.Errorf("%s: error = %v, want a cancellation", verb, err)
		}
	}
	f, _ := setUpPool(t)
	f.timeout = 200 * time.Millisecond
	f.api.SetGroupOperationTime(time.Hour)
	wantError(t, f.RemoveVM(t.Context(), pool, "web", confirmed), errTransient)
}

func TestRegionalGroupsAndInvalidNamesAreRefusedWithoutARequest(t *testing.T) {
	f, n := setUpPool(t)
	for group, want := range map[string]string{regionalPool: "only with zonal groups", "pool": "not a managed instance group"} {
		_, list := f.GroupVMs(t.Context(), group)
		_, deletion := f.Delete(t.Context(), n, shrinking(n, group))
		for _, err := range []error{list, deletion, f.AddVM(t.Context(), group, "extra", firstRequest), f.RemoveVM(t.Context(), group, "web", confirmed)} {
			if wantError(t, err, fleet.ErrRefused); !strings.Contains(err.Error(), want) {
				t.Errorf("error = %v, want %q in it", err, want)
			}
		}
	}
	wantError(t, f.AddVM(t.Context(), pool, "", firstRequest), fleet.ErrRefused)
	wantError(t, f.RemoveVM(t.Context(), pool, "../web", confirmed), fleet.ErrRefused)
	if got := f.api.Requests(); len(got) > 0 {
		t.Errorf("requests were made: %v", got)
	}
}
