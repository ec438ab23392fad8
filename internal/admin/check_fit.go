package admin

import (
	"slices"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
)

// The schemes of the clouds' providerIDs.
const (
	awsScheme = "aws"
	gceScheme = "gce"
)

// checkSettingsFit has a failure for each setting that can never work on these nodes. A setting that works on some of
// them is no failure. Only the command runs this check: the controller does without such a setting, and stays ready.
func checkSettingsFit(cfg *config.Config, providers []fleet.Provider, nodes []*fleet.Node) []fleet.Finding {
	return slices.Concat(checkSurgeFits(cfg, providers, nodes), checkAWSSettingsFit(cfg, nodes), checkReplacingFits(cfg, nodes))
}

func cannotWork(setting, why, fix string) fleet.Finding {
	return fleet.Finding{Verdict: fleet.Failure, Subject: "settings", Detail: setting + " cannot work here: " + why, Fix: fix}
}

func checkSurgeFits(cfg *config.Config, providers []fleet.Provider, nodes []*fleet.Node) (findings []fleet.Finding) {
	cannotSurge := func(n *fleet.Node) bool {
		return n.Cloud() != "" && !slices.ContainsFunc(providers, func(p fleet.Provider) bool {
			_, surges := p.(fleet.Surger)
			return surges && p.Scheme() == n.Cloud()
		})
	}
	const why = "it adds VMs only to Google's managed instance groups, and "
	const instead = ", and get room from an autoscaler or a spare node"
	if cfg.Plan.Default.Surge {
		if every(nodes, cannotSurge) {
			return []fleet.Finding{cannotWork("SURGE", why+"no node runs on Google Cloud", "set SURGE=false"+instead)}
		}
		return nil
	}
	for _, name := range cfg.Overrides() {
		selected := filter(nodes, func(n *fleet.Node) bool { return n.Scope.Override == name })
		if cfg.Plan.Overrides[name].Surge && every(selected, cannotSurge) {
			findings = append(findings, cannotWork("SURGE of pool "+name, why+"none of the pool's nodes runs on Google Cloud",
				"remove surge from the pool "+name+" in config.pools"+instead))
		}
	}
	return findings
}

// checkAWSSettingsFit leaves out the settings that are on by default.
func checkAWSSettingsFit(cfg *config.Config, nodes []*fleet.Node) (findings []fleet.Finding) {
	if !noneOn(nodes, awsScheme) {
		return nil
	}
	if cfg.Queue.URL != "" {
		fix := "remove QUEUE_URL"
		if cfg.Plan.Notices.QueueAlways {
			fix += " and ENABLE_SQS_TERMINATION_DRAINING"
		}
		findings = append(findings, cannotWork("QUEUE_URL", "the queue has notices only about EC2 instances, and no node runs on AWS",
			fix+"; on Google Cloud, agent.enabled=true reports preemptions"))
	}
	const why = "only AWS sends rebalance recommendations, and no node runs on AWS"
	if cfg.Plan.Notices.Rebalance {
		findings = append(findings, cannotWork("ENABLE_REBALANCE_DRAINING", why, "remove ENABLE_REBALANCE_DRAINING"))
	}
	if cfg.Plan.Notices.RebalanceCordon {
		findings = append(findings, cannotWork("ENABLE_REBALANCE_MONITORING", why, "remove ENABLE_REBALANCE_MONITORING"))
	}
	return findings
}

// checkReplacingFits is about the settings that replace managed nodes. A selector that matches
// no node now is no failure, because its pool may have been scaled to zero.
func checkReplacingFits(cfg *config.Config, nodes []*fleet.Node) (findings []fleet.Finding) {
	managed := filter(nodes, func(n *fleet.Node) bool { return n.Scope.Managed })
	var why string
	switch {
	case len(managed) == 0 && !cfg.HasNodeSelector() && noneOn(nodes, gceScheme):
		why = "it replaces only managed nodes, and without NODE_SELECTOR only GKE's nodes are managed"
	case every(managed, func(n *fleet.Node) bool { return n.Karpenter }):
		why = "Karpenter has added every managed node, so no group would replace their instances"
	default:
		return nil
	}
	const fix = "set NODE_SELECTOR to a label selector of nodes that are in Auto Scaling groups, or remove "
	if slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return cfg.Plan.For(n).MaxAge != 0 }) {
		findings = append(findings, cannotWork("MAX_AGE", why, fix+"MAX_AGE"))
	}
	if slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return cfg.Plan.For(n).Repair.Enabled }) {
		findings = append(findings, cannotWork("REPAIR", why, fix+"REPAIR"))
	}
	return findings
}

// noneOn reports whether every node is known to run on another cloud. A node that has just joined may have no providerID yet.
func noneOn(nodes []*fleet.Node, scheme string) bool {
	return every(nodes, func(n *fleet.Node) bool { return n.Cloud() != "" && n.Cloud() != scheme })
}

// every is false if there are no nodes, because nothing is known then.
func every(nodes []*fleet.Node, is func(*fleet.Node) bool) bool {
	return len(nodes) > 0 && len(filter(nodes, is)) == len(nodes)
}

func filter(nodes []*fleet.Node, keep func(*fleet.Node) bool) []*fleet.Node {
	return slices.DeleteFunc(slices.Clone(nodes), func(n *fleet.Node) bool { return !keep(n) })
}
