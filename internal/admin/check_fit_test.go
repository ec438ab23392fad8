package admin

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"node-recycler/aws"
	"node-recycler/gcp"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func TestASettingFailsOnlyIfItCanWorkOnNoNode(t *testing.T) {
	const queue = "queueUrl: https://sqs.eu-west-1.amazonaws.com/1/q"
	providers := []fleet.Provider{aws.New(aws.Options{}), gcp.New(gcp.Options{})}
	// Each node has its kind as its only label.
	kinds := map[string]fleet.Node{
		"ec2": {ProviderID: "aws:///a/i-1"}, "karpenter": {ProviderID: "aws:///a/i-2", Karpenter: true},
		"gke": {ProviderID: "gce://p/z/n"}, "autopilot": {ProviderID: "gce://p/z/gk3-n", Unsupported: "it is an Autopilot node"},
		"azure": {ProviderID: "azure:///n"}, "joining": {},
	}
	for _, c := range []struct{ nodes, settings, want string }{
		{"ec2", "", ""},
		{"gke", "", ""},
		{"ec2", "surge: true", "SURGE cannot work"},
		{"", "surge: true, maxAge: 7d, " + queue, ""},
		{"ec2 joining", "surge: true", ""},
		{"ec2 gke", "surge: true, enableRebalanceDraining: true, " + queue, ""},
		{"ec2 gke", "pools: [{name: a, selector: gke, surge: true}]", ""},
		{"ec2", "pools: [{name: a, selector: gke, surge: true, maxAge: 7d}]", ""},
		{"ec2 gke", "pools: [{name: a, selector: ec2, surge: true}]", "SURGE of pool a cannot work"},
		{"gke", queue, "QUEUE_URL cannot work"},
		{"gke", "enableRebalanceDraining: true", "ENABLE_REBALANCE_DRAINING cannot work"},
		{"gke", "enableRebalanceMonitoring: true", "ENABLE_REBALANCE_MONITORING cannot work"},
		{"ec2", "maxAge: 7d", "MAX_AGE cannot work"},
		{"ec2", "repair: true", "REPAIR cannot work"},
		{"ec2", "maxAge: 7d, nodeSelector: ec2", ""},
		{"ec2", "maxAge: 7d, nodeSelector: scaled-to-zero", ""},
		{"gke", "maxAge: 7d", ""},
		{"ec2 karpenter", "maxAge: 7d, nodeSelector: karpenter", "Karpenter has added every managed node"},
		{"autopilot", "", "no setting can change that"},
		{"autopilot gke", "", ""},
		{"azure", "nodeSelector: azure", "names neither aws nor gce"},
		{"azure gke", "nodeSelector: azure", ""},
	} {
		cfg := settings(t, "--config", testenv.WriteFile(t, "config.yaml", "{"+c.settings+"}"))
		var nodes []*fleet.Node
		for kind := range strings.FieldsSeq(c.nodes) {
			n := kinds[kind]
			n.Scope = cfg.Scope(map[string]string{kind: "true"})
			nodes = append(nodes, &n)
		}
		var failures []string
		for _, f := range append(checkSettingsFit(cfg, providers, nodes), CheckSelection(cfg, providers, nodes)...) {
			if f.Verdict == fleet.Failure {
				failures = append(failures, f.Detail)
			}
		}
		if got := strings.Join(failures, "\n"); len(failures) > 1 || (got == "") != (c.want == "") || !strings.Contains(got, c.want) {
			t.Errorf("{%s} on %q: got %q, want %q", c.settings, c.nodes, got, c.want)
		}
	}
}

func TestBeforeKubernetes130NobodyIsToldToAddARightThatTheChartWithholds(t *testing.T) {
	c := newCluster(t)
	c.install("ops", settings(t).Publish())
	proxy := c.Proxy(t, c.account("ops", "controller", append(kube.Rules(), kube.Rule{Verb: "get", Group: "apps", Resource: "replicasets"})))
	proxy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path == "/version" {
			_, _ = io.WriteString(w, `{"gitVersion": "v1.29.8-gke.1"}`)
			return
		}
		server.ServeHTTP(w, r)
	})
	problems := func(flags ...string) (lines []string) {
		in := c.find(proxy.Kubeconfig, flags...)
		_, rights := in.checkAccess(t.Context(), in.Config.TurnsOn)
		for _, f := range notOK(rights) {
			assert.Equal(t, "the work that it stops", f.Stops, fleet.NoWork)
			lines = append(lines, string(f.Verdict)+" "+f.Subject+": "+f.Fix)
		}
		return lines
	}
	const create = " rbac: create pods: upgrade the cluster and then the Helm release, or set MAKE_ROOM=false"
	const patch = " rbac: patch pods: upgrade the cluster and then the Helm release, or set START_FIRST=false"
	assert.Equal(t, "by default", problems(), []string{"warn" + create, "warn" + patch})
	assert.Equal(t, "when asked for", problems("--start-first=true"), []string{"warn" + create, "FAIL" + patch})
	assert.Equal(t, "after the fixes", problems("--start-first=false", "--make-room=false"), nil)
}
