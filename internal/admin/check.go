// Package admin owns what the commands of operators do to a cluster.
package admin

import (
	"fmt"
	"slices"
	"strings"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
)

// CheckSelection finds selectors that select nothing, or what we cannot retire.
func CheckSelection(cfg *config.Config, providers []fleet.Provider, nodes []*fleet.Node) []fleet.Finding {
	var schemes, managed, cloudless []string
	for _, p := range providers {
		schemes = append(schemes, p.Scheme())
	}
	for _, n := range nodes {
		if n.Scope.Managed {
			managed = append(managed, n.Name)
			if !slices.Contains(schemes, n.Cloud()) {
				cloudless = append(cloudless, n.Name)
			}
		}
	}
	f := fleet.Finding{Verdict: fleet.OK, Subject: "nodes", Detail: fmt.Sprintf("%d of %d are managed", len(managed), len(nodes))}
	switch {
	case len(managed) == 0:
		f.Verdict, f.Detail = fleet.Warning, f.Detail+", so no VM would be deleted and the right to do so was not checked"
		f.Fix = "unless cloud notices are all you want, set NODE_SELECTOR and FILTERS to match your nodes"
	case len(cloudless) > 0:
		f.Verdict = fleet.Warning
		f.Detail += fmt.Sprintf(", but the providerID of %d (such as %s) names neither %s",
			len(cloudless), cloudless[0], strings.Join(schemes, " nor "))
		f.Fix = "leave those out with NODE_SELECTOR or FILTERS"
	}
	findings := []fleet.Finding{f}
	for _, name := range cfg.Overrides() {
		if !slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return n.Scope.Override == name }) {
			findings = append(findings, fleet.Finding{
				Verdict: fleet.Warning, Subject: "pool " + name, Detail: "this override applies to no node",
				Fix: "check its selector, and that no earlier one takes its nodes",
			})
		}
	}
	return findings
}
