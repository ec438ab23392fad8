package admin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"node-recycler/internal/config"
	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/kube"
)

// CheckSettings returns the warnings about settings that are valid.
func CheckSettings(cfg *config.Config, now time.Time) []fleet.Finding {
	findings := []fleet.Finding{{Verdict: fleet.OK, Subject: "settings", Detail: "valid"}}
	for _, w := range cfg.Warnings {
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "settings", Detail: w})
	}
	for _, w := range cfg.CalendarWarnings(now) {
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "calendar", Detail: w})
	}
	return findings
}

// CheckController says whether a controller runs, and whose permissions the other
// checks are about. inPod says that this process runs in a pod.
func (in *Installation) CheckController(inPod bool) []fleet.Finding {
	controller := fleet.Finding{Verdict: fleet.OK, Subject: "controller", Detail: "in namespace " + in.Namespace()}
	switch {
	case in.NotFound != nil:
		controller.Verdict, controller.Detail = fleet.Warning, in.NotFound.Error()
	case in.DryRun != nil:
		controller.Detail += ", in a dry run"
	case in.Leaderless():
		controller.Verdict, controller.Detail = fleet.Warning, controller.Detail+", but nobody holds the lease"
		controller.Fix = "see why it is not running: kubectl -n " + in.Namespace() + " get pods"
	case in.leader != "":
		controller.Detail += ", led by " + in.leader
	}

	identity := fleet.Finding{Verdict: fleet.OK, Subject: "identity", Detail: "checking this pod's ServiceAccount and cloud credentials"}
	if in.usesOwnPod(inPod) {
		return []fleet.Finding{controller, identity}
	}
	user := "your kubeconfig's current context"
	if in.Config.Context != "" {
		user = "context " + in.Config.Context
	}
	identity.Detail = "checking the user of " + user + ", and this machine's cloud credentials"
	if in.NotFound == nil {
		identity.Verdict, identity.Detail = fleet.Warning, identity.Detail+", which may not be the controller's"
		identity.Fix = "to check its own: " + in.checkInPod()
	}
	return []fleet.Finding{controller, identity}
}

// usesOwnPod reports whether this process runs in a pod, and checks that pod's own cluster.
func (in *Installation) usesOwnPod(inPod bool) bool {
	return inPod && in.Config.Kubeconfig == "" && in.Config.Context == ""
}

// checkInPod returns the command that runs the checks in the leader's pod.
func (in *Installation) checkInPod() string {
	pod, _, _ := strings.Cut(in.leader, "_")
	return "kubectl -n " + in.Namespace() + " exec " + cmp.Or(pod, "POD") + " -- /node-recycler check"
}

const givePlaceholdersAClass = "set placeholders.priorityClass.create=true, or name a class with the value -10 and preemptionPolicy Never in placeholders.priorityClass.name"

// CheckPlaceholderClass warns if only the lack of a PriorityClass keeps placeholders from being made.
// The controller does not publish that setting, so the answer is right only in its pod.
func (in *Installation) CheckPlaceholderClass(ctx context.Context) []fleet.Finding {
	if in.Config.Placeholders.PriorityClass != "" || !slices.Contains(Features(in.Settings), kube.MakeRoom) {
		return nil
	}
	if allowed, _ := in.allows(ctx, kube.Rule{Verb: "create", Resource: "pods", Local: true}); !allowed {
		return nil // CheckAccess reports that
	}
	return []fleet.Finding{{
		Verdict: fleet.Warning, Subject: "placeholders", Detail: "PLACEHOLDER_PRIORITY_CLASS is not set, so none are made, and no room is held before a drain",
		Fix: "set MAKE_ROOM=false, or " + givePlaceholdersAClass + ". The chart uses no class before Kubernetes 1.30",
	}}
}

// Rights are the findings about what one API allows.
type Rights struct {
	Of       string // "Kubernetes", a cloud or "the queue"
	Findings []fleet.Finding
}

// CheckCluster checks the rights in Kubernetes, in each cloud that has a managed node and on the queue.
// Its other findings are about the settings that cannot work here, the selectors and the workloads. It changes nothing.
// inPod says that this process runs in a pod.
func (in *Installation) CheckCluster(
	ctx context.Context, inPod bool, providers []fleet.Provider, checkQueue func(context.Context, []*fleet.Node) []fleet.Finding,
) (rights []Rights, others []fleet.Finding) {
	snapshot, err := in.Snapshot(ctx)
	if len(snapshot.Nodes) > 0 {
		err = nil // the check of RBAC reports a ConfigMap that cannot be read
	}
	nodes := snapshot.Nodes
	var api fleet.Finding
	access, queue, clouds := Rights{Of: "Kubernetes"}, Rights{Of: "the queue"}, make([]Rights, len(providers))
	var checks sync.WaitGroup
	checks.Go(func() { api, access.Findings = in.checkAccess(ctx, in.Config.TurnsOn) })
	if !noneOn(nodes, awsScheme) { // otherwise the fix is to remove the queue, and not to get rights on it
		checks.Go(func() { queue.Findings = checkQueue(ctx, nodes) })
	}
	for i, p := range providers {
		if n := in.sampleNode(nodes, p.Scheme()); n != nil {
			checks.Go(func() { clouds[i] = Rights{Of: p.Scheme(), Findings: p.Check(ctx, n)} })
		}
	}
	checks.Wait()
	for i, f := range access.Findings {
		if f.Fix != "" && !in.usesOwnPod(inPod) {
			access.Findings[i].Fix = "if this is the controller's account, " + f.Fix
		}
	}
	rights = slices.Concat([]Rights{access}, clouds, []Rights{queue})
	if err != nil {
		return rights, []fleet.Finding{api, {
			Verdict: fleet.Failure, Subject: "nodes", Detail: err.Error(),
			Fix: "fix that and check again: the clouds and the workloads cannot be checked without the nodes",
		}}
	}
	return rights, slices.Concat([]fleet.Finding{api},
		checkSettingsFit(in.Config, providers, nodes), CheckSelection(in.Config, providers, nodes), in.CheckWorkloads(ctx, nodes))
}

// sampleNode prefers a node with SURGE, because that needs the most rights.
func (in *Installation) sampleNode(nodes []*fleet.Node, scheme string) *fleet.Node {
	surging := filter(nodes, func(n *fleet.Node) bool { return in.Settings.For(n).Surge })
	return cmp.Or(gate.SampleNode(surging, scheme), gate.SampleNode(nodes, scheme))
}

// CheckSelection finds selectors that select no node, or nodes on a cloud that we do not support.
func CheckSelection(cfg *config.Config, providers []fleet.Provider, nodes []*fleet.Node) []fleet.Finding {
	var schemes, managed, unsupported []string
	for _, p := range providers {
		schemes = append(schemes, p.Scheme())
	}
	for _, n := range nodes {
		if n.Scope.Managed {
			managed = append(managed, n.Name)
			if !slices.Contains(schemes, n.Cloud()) {
				unsupported = append(unsupported, n.Name)
			}
		}
	}
	f := fleet.Finding{Verdict: fleet.OK, Subject: "nodes", Detail: fmt.Sprintf("%d of %d are managed", len(managed), len(nodes))}
	switch {
	case every(nodes, func(n *fleet.Node) bool { return n.Unsupported != "" }):
		f.Verdict, f.Detail = fleet.Failure, f.Detail+", and no setting can change that"
		f.Fix = "use node-recycler only on clusters whose VMs are yours, such as GKE Standard"
	case len(managed) == 0:
		f.Verdict, f.Detail = fleet.Warning, f.Detail+", so no VM would be deleted and the right to do so was not checked"
		f.Fix = "unless you only want to act on cloud notices, set NODE_SELECTOR to a label selector of the nodes to recycle, and check that they pass FILTERS"
	case len(unsupported) > 0:
		f.Verdict = fleet.Warning
		f.Detail += fmt.Sprintf(", but the providerID of %d (such as %s) names neither %s",
			len(unsupported), unsupported[0], strings.Join(schemes, " nor "))
		f.Fix = "leave those out with NODE_SELECTOR"
		if every(nodes, func(n *fleet.Node) bool { return !slices.Contains(schemes, n.Cloud()) }) {
			f.Verdict = fleet.Failure
			f.Fix = "if the nodes do run on one of these clouds, correct the kubelet's --provider-id; otherwise no VM can be deleted, so leave them out with NODE_SELECTOR"
		}
	}
	findings := append([]fleet.Finding{f}, checkLeftAlone(nodes)...)
	for _, name := range cfg.Overrides() {
		if !slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return n.Scope.Override == name }) {
			findings = append(findings, fleet.Finding{
				Verdict: fleet.Warning, Subject: "pool " + name, Detail: "this override applies to no node",
				Fix: "check its selector in config.pools, and that no earlier pool selects its nodes",
			})
		}
	}
	return findings
}

// checkLeftAlone has one finding for each reason why nodes are never recycled, although they may be selected.
func checkLeftAlone(nodes []*fleet.Node) (findings []fleet.Finding) {
	byReason := map[string][]string{}
	for _, n := range nodes {
		if why := cmp.Or(n.Unsupported, plan.WhyKept(n)); why != "" && (n.Scope.Managed || n.Unsupported != "") {
			byReason[why] = append(byReason[why], n.Name)
		}
	}
	for _, why := range slices.Sorted(maps.Keys(byReason)) {
		names := byReason[why]
		detail := names[0] + " is left alone: " + why
		if len(names) > 1 {
			detail += fmt.Sprintf(" (and %d more like it)", len(names)-1)
		}
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "nodes", Detail: detail})
	}
	return findings
}
