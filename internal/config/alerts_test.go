package config

import (
	"fmt"
	"strings"
	"testing"

	"node-recycler/internal/alerts"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

func TestAlertsURLsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		"http://am:9093/":                         "http://am:9093",
		"'HTTP://am:9093/#/alerts?silenced=1'":    "http://am:9093",
		"http://am:9093/api/v2/alerts/":           "http://am:9093",
		"http://am//api/v2":                       "http://am",
		"https://mimir/alertmanager/":             "https://mimir/alertmanager",
		"https://mimir/prometheus/api/v1/query":   "https://mimir/prometheus",
		"http://me:p%2Fw@[::1]:9090/a%2Fb/graph?": "http://me:p%2Fw@[::1]:9090/a%2Fb",
	} {
		assert.Equal(t, text, sources{env: env{"ALERTMANAGER_URL": text}}.must(t).Alerts.URL, want)
	}
}

func TestBadAlertsSettingsAreRefusedWithoutTheirSecrets(t *testing.T) {
	for _, c := range [][3]string{
		{"ALERTMANAGER_URL", "s3cret.monitoring:9093", "starts with http://"},
		{"ALERTMANAGER_URL", "http://me:12#s3cret@am", "%23"},
		{"PROMETHEUS_URL", "http://prometheus?token=s3cret", "ALERTS_HEADERS"},
		{"ALERTS_HEADERS", "Authorization: s3cret", "JSON object"},
		{"HOLD_ALERTS", "true", "label matchers"},
	} {
		if message := (sources{env: env{c[0]: c[1]}}).refused(t, c[0], c[2]); strings.Contains(message, "s3cret") {
			t.Errorf("the secret is in %q", message)
		}
	}
	sources{file: "holdAlerts: []"}.refused(t, "HOLD_ALERTS (config.yaml line 1)", "or write none")
	sources{file: `holdAlerts: {severity="critical"}`}.refused(t, "in quotes if it has brackets, braces")

	file := "prometheusUrl: http://prometheus\npools:\n"
	for i := range maxHoldAlerts {
		file += fmt.Sprintf("- {name: p%d, selector: a, holdAlerts: team=%d}\n", i, i)
	}
	sources{file: file}.refused(t, "HOLD_ALERTS has more different values than the limit of 50")
}

func TestCommandsAgreeWithTheControllerOnWhichAlertsHold(t *testing.T) {
	const pools = `
pools:
- {name: inherits, selector: a}
- {name: default, selector: a, holdAlerts: ""}
- {name: none, selector: a, holdAlerts: none}
- {name: "off", selector: a, holdAlerts: off}
- {name: own, selector: a, holdAlerts: [team = web, severity=~"page"]}
`
	const critical, page, own = `severity="critical"`, `severity="page"`, `severity=~"page", team="web"`
	secrets := env{"PROMETHEUS_URL": "http://me:s3cret@prometheus", "ALERTS_HEADERS": `{"A": "s3cret"}`}
	for name, c := range map[string]struct {
		sources
		want  []string
		asked int
	}{
		"no URL":      {sources{file: "holdAlerts: severity=page" + pools}, []string{"", "", "", "", "", ""}, 0},
		"the default": {sources{env: secrets, file: pools}, []string{critical, critical, critical, "", "", own}, 2},
		"matchers":    {sources{env: secrets, file: "holdAlerts: severity=page" + pools}, []string{page, page, critical, "", "", own}, 3},
		"only pools":  {sources{env: secrets, file: "holdAlerts: None" + pools}, []string{"", "", critical, "", "", own}, 2},
	} {
		controller := c.must(t)
		assert.Equal(t, name+": values to ask for", len(controller.Alerts.Hold), c.asked)
		published := controller.Publish()
		assert.Equal(t, name+": a secret is published", strings.Contains(published, "s3cret"), false)
		laptop := testenv.Must(sources{}.must(t).WithPublished(published))(t)
		laptopWithURL := testenv.Must(sources{env: secrets}.must(t).WithPublished(published))(t)
		for where, cfg := range map[string]*Config{"controller": controller, "laptop": laptop, "laptop with a URL": laptopWithURL} {
			got := []string{cfg.Plan.Default.HoldAlerts}
			for _, pool := range cfg.Overrides() {
				got = append(got, cfg.Plan.Overrides[pool].HoldAlerts)
			}
			assert.Equal(t, name+", "+where, got, c.want)
		}
		if c.asked > 0 {
			assert.Equal(t, name+": warnings on the laptop", laptop.Warnings, nil)
		}
	}
}

func TestAlertsSettingsThatDoNothingDrawAWarning(t *testing.T) {
	both := sources{env: env{"ALERTMANAGER_URL": "http://am", "PROMETHEUS_URL": "http://prometheus"}}
	assert.Equal(t, "server", both.must(t).Alerts.Server, alerts.Alertmanager)
	for _, c := range []struct {
		sources
		want string
	}{
		{both, "PROMETHEUS_URL is not used, because ALERTMANAGER_URL"},
		{sources{env: env{"ALERTMANAGER_URL": "http://am", "HOLD_ALERTS": "none"}}, "HOLD_ALERTS is none for every pool"},
		{sources{env: env{"HOLD_ALERTS": "a=b"}}, "neither ALERTMANAGER_URL nor PROMETHEUS_URL"},
		{sources{env: env{"ALERTS_HEADERS": `{"A": "b"}`}}, "neither ALERTMANAGER_URL nor PROMETHEUS_URL"},
		{sources{file: "pools: [{name: a, selector: a, holdAlerts: a=b}]"}, "neither ALERTMANAGER_URL nor PROMETHEUS_URL"},
	} {
		assert.Contains(t, strings.Join(c.must(t).Warnings, "\n"), c.want)
	}
}
