package kube

import (
	"path"
	"slices"

	"node-recycler/internal/fleet"
)

// Rule is one permission that the controller needs.
type Rule struct {
	Verb     string
	Group    string
	Resource string // with its subresource: "pods/eviction"
	// Local rules are needed in the controller's own namespace only, and with a
	// Name only on that object.
	Local bool
	Name  string
	// Stops is the work that cannot be done without it.
	Stops fleet.Work
	// Fallback, if set, is what the controller does without it. Lacking it is then only a warning.
	Fallback string
	// Setting, if set, names the feature that needs a rule which is safe only under an admission policy.
	Setting string
}

// String names the rule as "kubectl auth can-i" does, but with any subresource: "get configmaps/node-recycler".
func (r Rule) String() string { return r.Verb + " " + path.Join(r.Resource, r.Name) }

// Feature is something that the settings can turn on, and that needs more permissions.
type Feature int

// The features, named after their settings.
const (
	MakeRoom Feature = iota
	StartFirst
)

// Rules returns every permission that the controller uses with these features.
func Rules(features ...Feature) []Rule {
	var rules []Rule
	add := func(r Rule, verbs ...string) {
		for _, r.Verb = range verbs {
			rules = append(rules, r)
		}
	}
	add(Rule{Resource: "nodes", Stops: fleet.AllWork}, "get", "list", "watch", "patch")
	add(Rule{Resource: "nodes", Stops: fleet.ReleaseWork}, "delete")
	add(Rule{Resource: "pods", Stops: fleet.AllWork}, "list", "watch", "delete")
	add(Rule{Resource: "pods/eviction", Stops: fleet.AllWork}, "create")
	add(Rule{Group: "policy", Resource: "poddisruptionbudgets"}, "list", "watch")
	add(Rule{Group: "apps", Resource: "deployments", Fallback: "starts no copy of a pod first, and keeps only one pod of a Deployment Ready"}, "list", "watch")
	add(Rule{Group: "apps", Resource: "statefulsets", Fallback: "keeps only one pod of a StatefulSet Ready"}, "list", "watch")
	add(Rule{Resource: "services", Fallback: "starts no copy of a pod first, and does not know which nodes and pods load balancers still use"}, "list", "watch")
	for _, resource := range []string{"mutatingwebhookconfigurations", "validatingwebhookconfigurations"} {
		add(Rule{Group: "admissionregistration.k8s.io", Resource: resource, Fallback: "may evict a webhook's last pod together with pods that need it"}, "list", "watch")
	}
	add(Rule{Resource: "namespaces", Fallback: "ignores the annotation " + fleet.AvoidHoursAnnotation}, "list", "watch")
	add(Rule{Group: "storage.k8s.io", Resource: "volumeattachments"}, "list", "watch")
	add(Rule{Resource: "persistentvolumeclaims"}, "get")
	add(Rule{Resource: "persistentvolumes", Fallback: "treats every volume as local, and keeps its VM until the cloud's deadline is near"}, "get")
	add(Rule{Resource: "events"}, "create")
	add(Rule{Resource: "configmaps", Local: true, Stops: fleet.AllWork}, "create")
	add(Rule{Resource: "configmaps", Local: true, Name: Name, Stops: fleet.AllWork}, "get", "list", "watch", "patch")
	add(Rule{Resource: "configmaps", Local: true, Name: HistoryName, Fallback: "remembers only its last 50 retirements, without their pods"}, "get", "update")
	// No replica can lead without these, but they are not needed with LEADER_ELECT=false.
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true}, "create")
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true, Name: Name}, "get", "update")

	if slices.Contains(features, MakeRoom) {
		add(Rule{Resource: "pods", Local: true, Fallback: "makes no room before a drain", Setting: "MAKE_ROOM"}, "create")
	}
	if slices.Contains(features, StartFirst) {
		const fallback = "starts no copy of a pod first"
		add(Rule{Resource: "pods", Fallback: fallback, Setting: "START_FIRST"}, "patch")
		add(Rule{Group: "apps", Resource: "replicasets", Fallback: fallback}, "get")
	}
	return rules
}
