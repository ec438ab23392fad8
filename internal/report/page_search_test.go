package report

import (
	"context"
	"regexp"
	"strings"
	"testing"

	"node-recycler/internal/drain"
	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
	"node-recycler/internal/testenv/assert"
)

func adviceOn(name string, nodes ...string) drain.Advice {
	return drain.Advice{Workload: fleet.WorkloadID{Namespace: "shop", Kind: fleet.KindStatefulSet, Name: name}, Nodes: nodes, Risk: drain.RiskSingleReplica}
}

func TestASearchFindsEveryNodeThatThePageKnowsForAPodOrAState(t *testing.T) {
	forcing := blockedBy("forcing", 0, fleet.Outlook{})
	forcing.Node.State.Retirement.Disruptions = []fleet.Disruption{{Reason: fleet.ReasonPodDeleted, Block: fleet.Block{Pod: "shop/queue-0"}}}
	stateful := expiring("stateful", "web", "1h", "2h")
	stateful.Node.State.LocalVolumes = []fleet.LocalVolume{{Pod: "data/etcd-0"}}
	r := resultOf(t, forcing, stateful, denied("refused"), held("waits", "web", "3h"), expiring("plain", "web", "1h", "2h"))
	r.Ledger.Open = []fleet.Expected{{Outcome: fleet.Outcome{Node: "forcing", Pods: []string{"shop/mail-0"}}}}
	r.Warnings = []plan.Warning{{Reason: fleet.ReasonNodeAtRisk, Node: r.Entries[3].Node, Message: "It is late: shop/db-1 is blocked by disruption budget db"}}
	survey := &Workloads{At: in("-2m"), AtRisk: []drain.Advice{adviceOn("cache", "plain")}}
	h := handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(r), Workloads: func() *Workloads { return survey }}})

	rows := regexp.MustCompile(`class="row node [^"]*" data-key="([^"]*)`)
	for search, want := range map[string]string{
		"shop/mail-0": "forcing", "queue-0": "forcing", "etcd-0": "stateful", "shop/db-1": "waits", "shop/db": "waits",
		"cache-0": "plain", "shop/cache-0": "plain", "shop/cache": "plain", "other/cache-0": "", "cache-warmer-0": "",
		"forced": "forcing", "deleted": "forcing", "blocked": "waits", "held": "waits", "At+risk": "waits", "failing": "refused", "draining": "forcing",
	} {
		_, body := get(h, "/?q="+search)
		var got []string
		for _, m := range rows.FindAllStringSubmatch(body, -1) {
			got = append(got, m[1])
		}
		assert.Equal(t, "the nodes for "+search, strings.Join(got, " "), want)
	}
	expectText(t, h, "/?q=cache-0", "The workload shop/cache is at risk", "at 22:38", "Workloads at risk 1 at risk")
}

func TestASearchThatFindsNoNodeSaysWhy(t *testing.T) {
	read := func(context.Context, []fleet.Outcome) history.History {
		return history.History{Outcomes: pastRetirements(2)}
	}
	h := handlerOf(t, ServerOptions{Page: &PageOptions{Latest: always(mixedFleet(t)), History: read}})
	expectText(t, h, "/?q=render-0", "1 past retirement", "kubectl get pods -A -o wide | grep render-0", "You can search for")
	expectText(t, h, "/?node=web-1", "The cluster has no such node now")
	expectText(t, h, "/?pool=gpu", "The cluster has no node in such a pool now")
	for _, search := range []string{"manual", "forced", "a%3Breboot", "jobs/", "shop/-f"} {
		expectText(t, h, "/?q="+search, "No node matches now. You can search for")
	}
}
