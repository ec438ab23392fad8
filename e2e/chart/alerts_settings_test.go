package chart

import (
	"maps"
	"strings"
	"testing"

	"node-recycler/internal/alerts"
	"node-recycler/internal/config"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

func TestTheURLAndTheHeadersForAlertsAreOnlyEverInASecret(t *testing.T) {
	t.Parallel()
	for server, values := range map[alerts.Server]string{
		alerts.Alertmanager: `alerts: {alertmanagerURL: "http://u:s3cret@example.com", headers: {X-Scope-OrgID: 1, Token: s3cret}}`,
		alerts.Prometheus: `{alerts: {prometheusURL: "http://u:s3cret@example.com", headers: {X-Scope-OrgID: 1, Token: s3cret}},
			webhook: {url: "https://example.com/s3cret"}, config: {holdAlerts: '{team="a"}', pools: [{name: a, selector: a, holdAlerts: off}]}}`,
	} {
		text := testenv.Must(helm.Template(t, values))(t)
		assert.Equal(t, "in plain text", strings.Contains(text, "s3cret"), false)
		deployed := settings(t, controller(t, helm.Parse(t, text))).Alerts
		assert.Equal(t, "server", deployed.Server, server)
		assert.Equal(t, "URL", deployed.URL, "http://u:s3cret@example.com")
		assert.Equal(t, "headers", deployed.Headers, map[string]string{"X-Scope-OrgID": "1", "Token": "s3cret"})
		checked := testenv.Must(config.LoadChartValues("values.yaml", strings.NewReader(values), ""))(t)
		assert.Equal(t, "what check --values reads", checked.Alerts, deployed)
	}

	m := helm.Render(t, `alerts: {prometheusURL: "http://example.com", existingSecret: mine}`)
	container := m.Container(t, controllerPod(t, m), map[string]map[string]string{"mine": {"headers": `{"A": "b"}`}})
	assert.Equal(t, "headers from an existing Secret", settings(t, container).Alerts.Headers, map[string]string{"A": "b"})

	other := helm.Render(t, `alerts: {prometheusURL: "http://other.example.com", existingSecret: mine}`)
	assert.Equal(t, "the same pod after a change", maps.Equal(controllerPod(t, m).Annotations, controllerPod(t, other).Annotations), false)

	// An upgrade with --reuse-values has no such key.
	assert.Equal(t, "without the key", settings(t, controller(t, helm.Render(t, "alerts: ~"))).Alerts, alerts.Options{})
}

func TestMistakesInTheValuesForAlertsAreRefused(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`config: {alertmanagerUrl: "http://a"}`:                                   "Set alerts.alertmanagerURL",
		`extraEnv: {PROMETHEUS_URL: "http://a"}`:                                  "Set alerts.prometheusURL",
		`config: {alertsHeaders: {a: b}}`:                                         "Set alerts.headers or alerts.existingSecret",
		`alerts: {alertmanagerURL: "http://a", prometheusURL: "http://b"}`:        "Keep one",
		`alerts: {prometheusURL: "http://a", headers: {a: b}, existingSecret: a}`: "Put the headers in the Secret",
		`alerts: {existingSecret: a}`:                                             "password belongs in an Authorization header",
	} {
		_, helmErr := helm.Template(t, values)
		_, checkErr := config.LoadChartValues("values.yaml", strings.NewReader(values), "")
		for _, err := range []error{helmErr, checkErr} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%s: got %v, want an error with %q", values, err, want)
			}
		}
	}
}
