package alerts

import (
	"strings"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/monitoring"
)

// wantStopped checks that a server that has stopped holds nodes, with the same text each time.
func wantStopped(t *testing.T, c *Client, server monitoring.Server) {
	t.Helper()
	server.Kill()
	first := c.Read(t.Context())
	assert.Contains(t, first.Failure, "the connection to "+string(c.options.Server)+" failed")
	assert.Equal(t, "the next answer", c.Read(t.Context()), first)
}

func TestARealAlertmanager(t *testing.T) {
	t.Parallel()
	server := monitoring.StartAlertmanager(t)
	// Alertmanager applies the matchers that both values have, so it must read their quotes and backslashes as we do.
	const web, all = `path=~"\\d+ \"a,b\"|", severity="critical", team="web"`, `path=~"\\d+ \"a,b\"|", severity="critical"`
	c := newClient(t, Alertmanager, server.URL, web, all)
	want := func(when string, firing map[string][]string) {
		t.Helper()
		assert.Equal(t, when, c.Read(t.Context()), fleet.Alerts{Firing: firing})
	}
	want("with no alerts", nil)

	checkout := monitoring.Labels{"alertname": "CheckoutDown", "severity": "critical", "team": "web", "path": `12 "a,b"`}
	server.Fire(checkout)
	server.Fire(monitoring.Labels{"alertname": "DiskFull", "severity": "critical", "inhibited": "true"})
	server.Fire(monitoring.Labels{"alertname": "QueueLong", "severity": "critical"})
	server.Fire(monitoring.Labels{"alertname": "Watchdog", "severity": "none"})
	server.Fire(monitoring.Labels{"alertname": "NodeRecyclerNodeAtRisk", "severity": "critical"})
	want("while they fire", map[string][]string{web: {"CheckoutDown"}, all: {"CheckoutDown", "DiskFull", "QueueLong"}})

	server.Silence("QueueLong")
	want("after a silence", map[string][]string{web: {"CheckoutDown"}, all: {"CheckoutDown", "DiskFull"}})

	server.Fire(monitoring.Labels{"alertname": "Maintenance", "inhibits": "true"})
	testenv.Eventually(t, "the inhibition", func() bool { return strings.Contains(server.Get("/api/v2/alerts"), `"inhibitedBy":["`) })
	want("after an inhibition", map[string][]string{web: {"CheckoutDown"}, all: {"CheckoutDown"}})

	server.Resolve(checkout)
	want("after the last one is resolved", nil)

	assert.Contains(t, newClient(t, Prometheus, server.URL, critical).Read(t.Context()).Failure, "names Prometheus and not Alertmanager")
	wantStopped(t, c, server.Server)
}

func TestARealPrometheus(t *testing.T) {
	t.Parallel()
	server := monitoring.StartPrometheus(t)
	c := newClient(t, Prometheus, server.URL, critical)
	assert.Equal(t, "with no rules", c.Read(t.Context()), fleet.Alerts{})
	awaitAlerts := func(count int) {
		t.Helper()
		testenv.Eventually(t, "the rules to be evaluated", func() bool { return strings.Count(server.Get("/api/v1/alerts"), `"alertname"`) == count })
	}

	const others = `{alert: DiskFilling, expr: vector(1), for: 1h, labels: {severity: critical}},
		{alert: Watchdog, expr: vector(1), labels: {severity: none}},
		{alert: NodeRecyclerNodeAtRisk, expr: vector(1), labels: {severity: critical}}`
	server.SetRules(`[{alert: CheckoutDown, expr: vector(1), labels: {severity: critical}}, ` + others + `]`)
	awaitAlerts(4)
	assert.Contains(t, server.Get("/api/v1/alerts"), `"pending"`)
	assert.Equal(t, "while one fires and one is pending", c.Read(t.Context()), fleet.Alerts{Firing: map[string][]string{critical: {"CheckoutDown"}}})

	server.SetRules(`[{alert: CheckoutDown, expr: vector(1) < 0, labels: {severity: critical}}, ` + others + `]`)
	awaitAlerts(3)
	assert.Equal(t, "after it is resolved", c.Read(t.Context()), fleet.Alerts{})

	assert.Contains(t, newClient(t, Alertmanager, server.URL, critical).Read(t.Context()).Failure, "names Alertmanager and not Prometheus")
	wantStopped(t, c, server.Server)
}
