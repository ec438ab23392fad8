package admin

import (
	"net/http"
	"slices"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func notOK(findings []fleet.Finding) []fleet.Finding {
	return slices.DeleteFunc(findings, func(f fleet.Finding) bool { return f.Verdict == fleet.OK })
}

func TestCheckAccessNamesTheMissingRule(t *testing.T) {
	c, ctx := newCluster(t), t.Context()
	proxy := c.Proxy(t, c.account("ops", "controller", kube.Rules()))
	client := c.connect(proxy.Kubeconfig, "ops")
	assert.Equal(t, "with every rule", notOK(client.CheckAccess(ctx)), nil)

	rules := slices.DeleteFunc(kube.Rules(), func(r kube.Rule) bool {
		return r.Resource == "pods/eviction" || r.Resource == "statefulsets" && r.Verb == "watch"
	})
	assert.Equal(t, "without two", notOK(c.connect(c.account("ops", "limited", rules), "ops").CheckAccess(ctx)), []fleet.Finding{{
		Verdict: fleet.Failure, Subject: "rbac: create pods/eviction", Detail: "not allowed in the whole cluster", Stops: fleet.AllWork,
		Fix: `upgrade the Helm release with the chart of this version, which grants it. With rbac.enable=false, add this rule to the controller's ClusterRole: {apiGroups: [""], resources: ["pods/eviction"], verbs: ["create"]}`,
	}, {
		// The controller can do without this one, so the check still passes.
		Verdict: fleet.Warning, Subject: "rbac: watch statefulsets",
		Detail: "not allowed in the whole cluster, so the controller keeps only one pod of a StatefulSet Ready",
		Fix:    `upgrade the Helm release with the chart of this version, which grants it. With rbac.enable=false, add this rule to the controller's ClusterRole: {apiGroups: ["apps"], resources: ["statefulsets"], verbs: ["watch"]}`,
	}})
	assert.Equal(t, "something was written", slices.ContainsFunc(c.Requests(t), testenv.Request.Writes), false)

	proxy.Intercept(func(w http.ResponseWriter, _ *http.Request, _ http.Handler) { w.WriteHeader(http.StatusBadGateway) })
	findings := client.CheckAccess(ctx)
	assert.Equal(t, "findings in an outage", len(findings), 1)
	assert.Equal(t, "verdict in an outage", findings[0].Verdict, fleet.Failure)
	assert.Equal(t, "work that an outage stops", findings[0].Stops, fleet.ReleaseWork)
}

func TestCheckAccessWarnsOnlyAboutFeaturesThatAreOnInSomePool(t *testing.T) {
	c := newCluster(t)
	c.install("ops", "{makeRoom: false, excludeFromLoadBalancers: false, pools: [{name: web, selector: web, startFirst: true}]}")
	var missing []string
	for _, f := range notOK(c.find(c.account("ops", "controller", kube.Rules())).CheckAccess(t.Context())) {
		missing = append(missing, string(f.Verdict)+" "+f.Subject)
		if f.Subject == "rbac: patch pods" {
			assert.Contains(t, f.Fix, "upgrade the Helm release", "admission policy", "START_FIRST=false")
		}
	}
	assert.Equal(t, "missing", missing, []string{"warn rbac: patch pods", "warn rbac: get replicasets"})
}

func TestCheckWarnsIfPlaceholdersLackOnlyTheirClass(t *testing.T) {
	c := newCluster(t)
	c.install("ops", "{}")
	allowed, denied := c.account("ops", "allowed", kube.Rules(kube.MakeRoom)), c.account("ops", "denied", kube.Rules())
	warnings := func(kubeconfig string, flags ...string) int {
		return len(c.find(kubeconfig, flags...).CheckPlaceholderClass(t.Context()))
	}
	assert.Equal(t, "without a class", warnings(allowed), 1)
	assert.Equal(t, "with a class", warnings(allowed, "--placeholder-priority-class=low"), 0)
	assert.Equal(t, "without MAKE_ROOM", warnings(allowed, "--make-room=false"), 0)
	assert.Equal(t, "without the right", warnings(denied), 0)
}
