package config

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"node-recycler/internal/alerts"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// maxHoldAlerts limits the different values of HOLD_ALERTS, because the ledger has the alerts that match each.
const maxHoldAlerts = 50

// pastedPath finds the end of a URL that was copied from a request or from a browser.
var pastedPath = regexp.MustCompile(`(/api/v[12](/alerts|/query|/rules)?|/graph)$`)

// WithoutAlertsServer hides the variables that say which server to ask for alerts, and how. It is for the
// commands that ask none, because an operator's shell may have a PROMETHEUS_URL that is meant for another tool.
func WithoutAlertsServer(getenv func(string) string) func(string) string {
	return func(name string) string {
		if name == alerts.Alertmanager.Setting() || name == alerts.Prometheus.Setting() || name == "ALERTS_HEADERS" {
			return ""
		}
		return getenv(name)
	}
}

// parseAlertsURL returns the part of a URL that comes before /api/. It drops a fragment, as in Alertmanager's /#/alerts.
func parseAlertsURL(text string) (string, error) {
	u := parseURL(text, "https", "http")
	if u == nil {
		return "", errors.New(hiddenValue + " is not a URL; write one that starts with http:// or https:// and a host, with no spaces")
	}
	// The password would be taken for a port, and the user for the host.
	if u.User == nil && strings.Contains(text, "@") {
		return "", errors.New(hiddenValue + ` has "@" after its host; in a password, write "/" as %2F, "?" as %3F and "#" as %23`)
	}
	if u.RawQuery != "" {
		return "", errors.New(hiddenValue + ` has a query; remove the "?" and what follows it, and put matchers in HOLD_ALERTS and credentials in ALERTS_HEADERS`)
	}
	path := pastedPath.ReplaceAllString(strings.TrimRight(u.EscapedPath(), "/"), "")
	u.Path, u.RawPath, u.Fragment, u.ForceQuery = "", "", "", false
	return u.String() + strings.TrimRight(path, "/"), nil
}

func parseHoldAlerts(text string) (alerts.Matchers, error) {
	// Helm turns "off" and "no" into "false".
	on, err := input.Bool(text)
	if strings.EqualFold(text, "none") || err == nil && !on {
		return alerts.Matchers{}, nil
	}
	return alerts.ParseMatchers(text)
}

// deriveAlerts chooses the server. Alertmanager comes first, because a silenced alert would hold through Prometheus.
func (b *builder) deriveAlerts() {
	switch {
	case b.alertmanagerURL != "":
		b.Alerts.Server, b.Alerts.URL = alerts.Alertmanager, b.alertmanagerURL
	case b.prometheusURL != "":
		b.Alerts.Server, b.Alerts.URL = alerts.Prometheus, b.prometheusURL
	}
}

// controllerHasAlertsURL reports whether the controller has a URL to ask. The URL is secret, so a command
// cannot see it. Instead, the controller publishes HOLD_ALERTS at the top level only if it has a URL.
func controllerHasAlertsURL(own alerts.Options, published layer) bool {
	if len(published.values) == 0 {
		return own.URL != ""
	}
	_, isPublished := published.values[holdAlerts]
	return isPublished
}

// holdOnAlerts applies the HOLD_ALERTS of one policy.
func (c *Config) holdOnAlerts(p *plan.Policy, matchers alerts.Matchers) {
	if c.hasAlertsURL {
		p.HoldAlerts = matchers.String()
	}
	if c.Alerts.URL != "" && !matchers.None() && !slices.ContainsFunc(c.Alerts.Hold, matchers.Equal) {
		c.Alerts.Hold = append(c.Alerts.Hold, matchers)
	}
}

func (b *builder) alertsWarnings() []string {
	var warnings []string
	if b.alertmanagerURL != "" && b.prometheusURL != "" {
		warnings = append(warnings, "PROMETHEUS_URL is not used, because ALERTMANAGER_URL is set too and only Alertmanager knows silences; keep one")
	}
	if b.Alerts.URL != "" && len(b.Alerts.Hold) == 0 {
		warnings = append(warnings, b.Alerts.Server.Setting()+" is not used, because HOLD_ALERTS is none for every pool")
	}
	setsMatchers := func(p pool) bool { return p.values[holdAlerts].text != "" }
	hasSettings := b.Alerts.Headers != nil || b.final.values[holdAlerts].text != "" || slices.ContainsFunc(b.final.pools, setsMatchers)
	if hasSettings && b.Alerts.URL == "" && !b.hasAlertsURL {
		warnings = append(warnings, "neither ALERTMANAGER_URL nor PROMETHEUS_URL is set, so HOLD_ALERTS and ALERTS_HEADERS do nothing")
	}
	return warnings
}
