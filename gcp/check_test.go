package gcp

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

func TestCheck(t *testing.T) {
	role := func(permissions []string) func(*gce.Compute) {
		return func(api *gce.Compute) { api.SetRole(permissions) }
	}
	fault := func(f gce.Fault) func(*gce.Compute) { return func(api *gce.Compute) { api.Inject(f) } }
	const grant = "gcloud projects add-iam-policy-binding shop --role projects/shop/roles/nodeRecycler"
	for name, c := range map[string]struct {
		prepare func(*gce.Compute)
		lines   int
		want    []string // the findings that are not OK
		fix     string
	}{
		"full role":     {role(gce.FullRole()), 6, nil, ""},
		"no delete":     {role(gce.RoleWithout(gce.Delete)), 6, []string{"FAIL gce: " + permDelete}, grant},
		"no polling":    {role(gce.RoleWithout(gce.GetOperation)), 6, []string{"warn gce: " + permPoll}, grant},
		"no groups":     {role(gce.RoleWithout(gce.GetGroup)), 6, []string{"warn gce: " + permGetGroup}, grant},
		"no list":       {role(gce.RoleWithout(gce.List)), 6, []string{"warn gce: " + permDelete, "warn gce: " + permList}, grant},
		"no get":        {role(gce.RoleWithout(gce.Get)), 6, []string{"warn gce: delete-only role"}, grant},
		"neither":       {role(gce.RoleWithout(gce.Get, gce.Delete)), 6, []string{"FAIL gce: " + permDelete, "warn gce: " + permGet}, grant},
		"delete-only":   {role(gce.DeleteOnlyRole()), 2, []string{"warn gce: delete-only role"}, grant},
		"VM gone":       {func(api *gce.Compute) { api.Remove("web") }, 6, []string{"warn gce: " + permDelete}, "again"},
		"cannot test":   {fault(gce.Fault{Verb: gce.TestPermissions, Status: 404, Body: "no"}), 6, []string{"warn gce: " + permDelete}, "again"},
		"rate limited":  {fault(gce.RateLimited(gce.Get)), 6, []string{"warn gce: " + permGet}, "again"},
		"bad token":     {fault(gce.Fault{Status: 401}), 1, []string{"FAIL gce: credentials"}, "set secret.workloadIdentityServiceAccount=node-recycler@shop."},
		"narrow scopes": {fault(gce.Fault{Status: 403, Reason: "insufficientPermissions", Message: "Request had insufficient authentication scopes."}), 1, []string{"FAIL gce: credentials"}, "scopes"},
		"API disabled":  {fault(gce.Fault{Status: 403, Reason: "accessNotConfigured"}), 1, []string{"FAIL gce: API"}, "gcloud services enable compute.googleapis.com --project shop"},
		"unreachable":   {fault(gce.Fault{Drop: true}), 1, []string{"FAIL gce: API"}, "GCP_ENDPOINT"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			n := f.add(gce.VM{Name: "web", Group: "pool"})
			c.prepare(f.api)
			findings := f.Check(t.Context(), n)
			var got []string
			for _, finding := range findings {
				if (finding.Stops == fleet.ReleaseWork) != (finding.Verdict == fleet.Failure) {
					t.Errorf("failures, and only they, stop releases: %+v", finding)
				}
				if finding.Verdict == fleet.OK {
					continue
				}
				got = append(got, string(finding.Verdict)+" "+finding.Subject)
				if !strings.Contains(finding.Fix, c.fix) {
					t.Errorf("fix = %q, want %q in it", finding.Fix, c.fix)
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" || len(findings) != c.lines {
				t.Errorf("%d findings, want %d (-want +got):\n%s", len(findings), c.lines, diff)
			}
			f.wantDeletes(t)
		})
	}
}

func TestTheDocumentedRoleIsTheOneThatIsChecked(t *testing.T) {
	page, err := os.ReadFile("../docs/gke.md")
	wantError(t, err, nil)
	permissions, _, _ := strings.Cut(strings.TrimPrefix((&probes{}).grantRole(), "P="), ";")
	if want := "--permissions " + permissions + "\n"; !strings.Contains(string(page), want) {
		t.Errorf("docs/gke.md lacks %q", want)
	}
}

func TestCheckReportsOnSurgeAndNeverStopsWorkOrChangesAGroup(t *testing.T) {
	for name, c := range map[string]struct {
		vm      gce.VM
		role    []string
		verdict fleet.Verdict
		detail  string
	}{
		"allowed":     {gce.VM{}, gce.FullRole(), fleet.OK, "allowed"},
		"not listed":  {gce.VM{}, gce.RoleWithout(gce.CreateMembers), fleet.Warning, "not confirmed"},
		"cannot test": {gce.VM{}, gce.RoleWithout(gce.List), fleet.Warning, "not confirmed"},
		"cannot read": {gce.VM{}, gce.RoleWithout(gce.GetGroup), fleet.Failure, "without " + permGet},
		"regional":    {gce.VM{CreatedBy: regionalPool}, gce.FullRole(), fleet.Warning, "regional"},
	} {
		t.Run(name, func(t *testing.T) {
			f := setUp(t)
			f.Cloud = New(Options{Endpoint: f.api.URL, Surge: func(*fleet.Node) bool { return true }})
			c.vm.Name, c.vm.Group = "web", "pool"
			f.api.SetRole(c.role)
			findings := f.Check(t.Context(), f.add(c.vm))
			if got := findings[len(findings)-1]; got.Subject != "gce: "+permUpdateGroup || got.Verdict != c.verdict || got.Stops != fleet.NoWork || !strings.Contains(got.Detail, c.detail) {
				t.Errorf("finding = %+v, want %s with %q", got, c.verdict, c.detail)
			}
			f.wantSent(t, gce.CreateMembers, 0)
			f.wantSent(t, gce.DeleteMembers, 0)
		})
	}
}
