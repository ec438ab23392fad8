package kube

import "node-recycler/internal/fleet"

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
}

// Rules returns every permission that the controller uses.
func Rules() []Rule {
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
	add(Rule{Group: "policy", Resource: "poddisruptionbudgets"}, "list")
	add(Rule{Group: "storage.k8s.io", Resource: "volumeattachments"}, "list")
	add(Rule{Group: "storage.k8s.io", Resource: "volumeattachments", Fallback: "lists them repeatedly while it waits for volumes to detach"}, "watch")
	add(Rule{Resource: "persistentvolumeclaims"}, "get")
	add(Rule{Resource: "events"}, "create")
	add(Rule{Resource: "configmaps", Local: true, Stops: fleet.AllWork}, "create")
	add(Rule{Resource: "configmaps", Local: true, Name: Name, Stops: fleet.AllWork}, "get", "list", "watch", "patch")
	// No replica can lead without these, but they are not needed with LEADER_ELECT=false.
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true}, "create")
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true, Name: Name}, "get", "update")
	return rules
}
