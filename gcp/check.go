package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

// The permissions of the role in docs/gke.md.
const (
	permDelete   = "compute.instances.delete"
	permGet      = "compute.instances.get"
	permList     = "compute.instances.list"
	permPoll     = "compute.zoneOperations.get"
	permGetGroup = "compute.instanceGroupManagers.get"
	// Only SURGE needs this one.
	permUpdateGroup = "compute.instanceGroupManagers.update"
)

const checkTimeout = 10 * time.Second

// probes holds the results of one read-only request for each permission.
type probes struct {
	vm      vmRef
	granted []string // according to testIamPermissions

	test, get, list, poll, group error

	regional, mayUpdateGroup, onlyReads bool
	notRebuilt                          string
}

// Check tries the credentials and each permission on the node's VM. It changes
// nothing, and takes two round trips.
func (c *Cloud) Check(ctx context.Context, n *fleet.Node) []fleet.Finding {
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return []fleet.Finding{{
			Verdict: fleet.Warning, Subject: "gce: providerID",
			Detail: fmt.Sprintf("nothing was checked: node %s: %v", n.Name, err),
			Fix:    "correct the kubelet's --provider-id, or leave the node out with NODE_SELECTOR",
		}}
	}
	surge := c.surge != nil && c.surge(n)
	p := c.probe(ctx, ref, surge)
	access := c.checkAccess(p)
	if access.Verdict == fleet.Failure {
		return []fleet.Finding{access}
	}
	findings := append([]fleet.Finding{access}, p.permissions()...)
	if errors.Is(p.get, fleet.ErrGone) && n.Ready {
		findings = append(findings, fleet.Finding{
			Verdict: fleet.Warning, Subject: "gce: node " + n.Name, Detail: "it is Ready, but Compute Engine knows no VM " + ref.String() + ", so it cannot be recycled",
			Fix: "if Google manages its VM, as on Autopilot, leave the node out with NODE_SELECTOR; otherwise check its providerID",
		})
	}
	if p.notRebuilt != "" && p.notRebuilt != n.State.VM.NotRebuilt { // a stored reason is reported with the other nodes'
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "gce: node " + n.Name, Detail: "it is left alone: " + p.notRebuilt})
	}
	if surge {
		findings = append(findings, p.surge())
	}
	return findings
}

func (c *Cloud) probe(ctx context.Context, ref vmRef, surge bool) *probes {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()

	// IAM checks the permission first, so a resource that does not exist is enough to test it.
	const absent = "node-recycler-check"
	p := &probes{vm: ref}
	var wg sync.WaitGroup
	wg.Go(func() { p.granted, p.test = c.testPermissions(ctx, ref, permDelete) })
	wg.Go(func() { p.onlyReads = c.session.onlyReads(ctx) })
	wg.Go(func() { _, _, p.list = c.listPage(ctx, ref.zoneRef, 1, "") })
	wg.Go(func() { _, p.poll = c.getOperation(ctx, ref.zoneRef, absent) })
	wg.Go(func() {
		var vm fleet.VM
		vm, p.get = c.get(ctx, ref)
		group, ok := parseGroup(vm.Group)
		if !ok {
			group = groupRef{project: ref.project, location: ref.zone, name: absent}
		}
		p.regional = group.regional
		var manager *computepb.InstanceGroupManager
		manager, p.group = c.getGroup(ctx, group)
		p.notRebuilt = cmp.Or(vm.NotRebuilt, whyNotRebuilt(manager))
	})
	if surge {
		// This is a request of its own, because Google may reject a group's permission on a VM.
		wg.Go(func() {
			granted, _ := c.testPermissions(ctx, ref, permUpdateGroup)
			p.mayUpdateGroup = slices.Contains(granted, permUpdateGroup)
		})
	}
	wg.Wait()
	return p
}

func (c *Cloud) testPermissions(ctx context.Context, ref vmRef, permissions ...string) ([]string, error) {
	resp, err := call(ctx, c, "", func(ctx context.Context, api *clients) (*computepb.TestPermissionsResponse, error) {
		return api.instances.TestIamPermissions(ctx, &computepb.TestIamPermissionsInstanceRequest{
			Project: ref.project, Zone: ref.zone, Resource: ref.name,
			TestPermissionsRequestResource: &computepb.TestPermissionsRequest{Permissions: permissions},
		})
	})
	return resp.GetPermissions(), err
}

// checkAccess reports whether the API can be reached and accepts our credentials.
func (c *Cloud) checkAccess(p *probes) fleet.Finding {
	err := p.get
	f := fleet.Finding{Verdict: fleet.OK, Subject: "gce: credentials", Detail: "accepted by " + c.session.endpoint}
	if p.onlyReads {
		f.Verdict, f.Stops = fleet.Failure, fleet.ReleaseWork
		f.Detail, f.Fix = "they are the node's own, and its access scope compute.readonly allows no deletion", p.useWorkloadIdentity()
		return f
	}
	if answered(err) || errors.Is(err, fleet.ErrDenied) || errors.Is(err, fleet.ErrRateLimited) {
		if c.session.anonymous() {
			f.Detail = "none are sent to " + c.session.endpoint
		}
		return f
	}

	f.Verdict, f.Stops, f.Detail = fleet.Failure, fleet.ReleaseWork, err.Error()
	switch {
	case apiErrorOf(err).lacksScope():
		f.Fix = "the node's own access scopes are too narrow, so " + p.useWorkloadIdentity()
	case errors.Is(err, fleet.ErrCredentials):
		f.Fix = "on a workstation: gcloud auth application-default login; " +
			"with a key: put a valid one in the Secret that secret.existingSecret names, or without the chart in the file GOOGLE_APPLICATION_CREDENTIALS; " +
			"or " + p.useWorkloadIdentity()
	case apiErrorOf(err).apiDisabled():
		f.Subject, f.Fix = "gce: API", "gcloud services enable compute.googleapis.com --project "+p.vm.project
	case errors.Is(err, fleet.ErrRefused):
		f.Subject, f.Fix = "gce: API", fmt.Sprintf("check that project %s is active, and that no service perimeter blocks this process: gcloud projects describe %[1]s", p.vm.project)
	default:
		f.Subject, f.Fix = "gce: API", "let this process reach "+c.session.endpoint+": look at GCP_ENDPOINT, HTTPS_PROXY, network policies and Private Google Access"
	}
	return f
}

func (p *probes) permissions() []fleet.Finding {
	reads := []struct {
		permission string
		err        error
		without    string
	}{
		{permGet, p.get, "the Node's own age, instance id and pool label are trusted, so a VM's real start, its group and its deletion protection are not known"},
		{permList, p.list, "each VM takes a request of its own"},
		{permPoll, p.poll, "a deletion's operation cannot be read, so its failure goes unexplained"},
		{permGetGroup, p.group, "a group that was scaled down cannot be told from a late replacement, and one that would not rebuild a VM goes unnoticed"},
	}
	findings := []fleet.Finding{p.deletion()}
	cannotGet := errors.Is(p.get, fleet.ErrDenied)
	for _, read := range reads {
		f := fleet.Finding{Verdict: fleet.Warning, Subject: "gce: " + read.permission}
		switch {
		case answered(read.err):
			f.Verdict, f.Detail = fleet.OK, "allowed"
		case !errors.Is(read.err, fleet.ErrDenied):
			f.Detail, f.Fix = "could not be checked: "+read.err.Error(), "run the check again"
		case cannotGet && findings[0].Verdict != fleet.Failure:
			continue // the deleteOnly finding covers it
		default:
			f.Detail, f.Fix = "denied: "+read.without, p.grantRole()
		}
		findings = append(findings, f)
	}
	switch {
	case cannotGet && findings[0].Verdict == fleet.OK:
		findings = append(findings, p.deleteOnly(""))
	case cannotGet && findings[0].Verdict == fleet.Warning:
		findings[0] = p.deleteOnly("; even " + permDelete + " cannot be confirmed before it is used")
	}
	return findings
}

// deletion reports on the delete permission, which cannot be tested by using it.
func (p *probes) deletion() fleet.Finding {
	f := fleet.Finding{Subject: "gce: " + permDelete}
	switch {
	case errors.Is(p.test, fleet.ErrDenied):
		f.Verdict, f.Detail, f.Fix = fleet.Warning, "could not be checked: testIamPermissions needs "+permList, p.grantRole()
	case p.test != nil:
		f.Verdict, f.Detail, f.Fix = fleet.Warning, "could not be checked: "+p.test.Error(), "run the check again"
	case slices.Contains(p.granted, permDelete):
		f.Verdict, f.Detail = fleet.OK, "allowed on "+p.vm.String()
	default:
		f.Verdict, f.Stops = fleet.Failure, fleet.ReleaseWork
		f.Detail, f.Fix = "denied on "+p.vm.String()+": no VM can be recycled", p.grantRole()
	}
	return f
}

// surge reports on what SURGE needs. A group has no testIamPermissions, so the permission is
// tested on a VM. Google may not report it there, so only a positive answer is trusted.
func (p *probes) surge() fleet.Finding {
	f := fleet.Finding{Verdict: fleet.Warning, Subject: "gce: " + permUpdateGroup}
	const mayResize = "; this also allows resizing any group to zero"
	switch {
	case p.regional:
		f.Detail, f.Fix = "SURGE cannot be used for "+p.vm.String()+", because its instance group is regional", "set surge: false for this node's pool in config.pools, or set SURGE=false"
	case errors.Is(p.get, fleet.ErrDenied), errors.Is(p.group, fleet.ErrDenied):
		// This stops no work, because a retirement goes on without the extra VM.
		f.Verdict, f.Detail = fleet.Failure, "SURGE cannot work without "+permGet+" and "+permGetGroup
		f.Fix = "set SURGE=false, or run: " + p.grantRole(permUpdateGroup) + mayResize
	case p.mayUpdateGroup:
		f.Verdict, f.Detail = fleet.OK, "allowed, according to a test on "+p.vm.String()
	default:
		f.Detail = "not confirmed: either the role lacks it, or Google does not report it, as it cannot be tested on a group; without it SURGE is skipped"
		f.Fix = p.grantRole(permUpdateGroup) + mayResize
	}
	return f
}

func (p *probes) deleteOnly(more string) fleet.Finding {
	return fleet.Finding{
		Verdict: fleet.Warning, Subject: "gce: delete-only role", Fix: p.grantRole(),
		Detail: permGet + " is denied, so the Node's own age, instance id and pool label are trusted, an accepted deletion is taken as done, " +
			"and a VM's real start, its group and its maintenance are not known" + more,
	}
}

// grantRole returns the commands from docs/gke.md, filled in for this project. They
// work whether the role exists or not, and take no permission away from it.
func (p *probes) grantRole(more ...string) string {
	permissions := strings.Join(append([]string{permDelete, permGet, permList, permPoll, permGetGroup}, more...), ",")
	return fmt.Sprintf("P=%[2]s; gcloud iam roles create nodeRecycler --project %[1]s --permissions $P || "+
		"gcloud iam roles update nodeRecycler --project %[1]s --add-permissions $P; "+
		"gcloud projects add-iam-policy-binding %[1]s --role projects/%[1]s/roles/nodeRecycler --member serviceAccount:%[3]s"+
		" # if the controller signs in as another account, put that in", p.vm.project, permissions, p.account())
}

// useWorkloadIdentity has all three steps, because the pod signs in as the account only after all of them.
func (p *probes) useWorkloadIdentity() string {
	return fmt.Sprintf("use Workload Identity: turn it on for the cluster and the node pool, set secret.workloadIdentityServiceAccount=%[1]s, and run: "+
		"gcloud iam service-accounts add-iam-policy-binding %[1]s --project %[2]s --role roles/iam.workloadIdentityUser "+
		"--member 'serviceAccount:%[2]s.svc.id.goog[NAMESPACE/SERVICE_ACCOUNT]'", p.account(), p.vm.project)
}

// account is the service account that docs/gke.md creates.
func (p *probes) account() string {
	project := p.vm.project
	if domain, id, scoped := strings.Cut(project, ":"); scoped {
		project = id + "." + domain
	}
	return "node-recycler@" + project + ".iam.gserviceaccount.com"
}
