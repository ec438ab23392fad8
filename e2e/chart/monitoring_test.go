package chart

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
	"node-recycler/windows"
)

const monitored = "{prometheusRule: {enabled: true}, dashboard: {enabled: true}, agent: {enabled: true, namespace: agents}}"

type rule struct {
	Alert       string            `json:"alert,omitempty"`
	Expr        string            `json:"expr"`
	For         string            `json:"for,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

type ruleGroup struct {
	Name  string `json:"name"`
	Rules []rule `json:"rules"`
}

type ruleFile struct {
	Groups []ruleGroup `json:"groups"`
}

func alertsOf(t *testing.T, m helm.Manifest) []rule {
	t.Helper()
	return helm.One[struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            ruleFile          `json:"spec"`
	}](t, m, "PrometheusRule").Spec.Groups[0].Rules
}

// panelsOf returns the dashboard's queries as rules, with Grafana's variables filled in.
func panelsOf(t *testing.T, m helm.Manifest) []rule {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []rule }
	}
	assert.NoError(t, json.Unmarshal([]byte(helm.One[corev1.ConfigMap](t, m, "ConfigMap").Data["node-recycler.json"]), &dashboard))
	variables := strings.NewReplacer("$__interval", "5m", "$__rate_interval", "5m", "$__range", "1d")
	var rules []rule
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, rule{Alert: fmt.Sprint("Query", len(rules)), Expr: variables.Replace(target.Expr)})
		}
	}
	if len(rules) == 0 {
		t.Fatal("the dashboard has no queries")
	}
	return rules
}

// promtool runs in a folder that has the rules as rules.json, and testdata's alerts.yaml.
func promtool(t *testing.T, rules []rule, args ...string) {
	t.Helper()
	testenv.Need(t, "promtool")
	text, err := json.Marshal(ruleFile{[]ruleGroup{{"node-recycler", rules}}})
	assert.NoError(t, err)
	cmd := testenv.Command(nil, "promtool", args...)
	cmd.Dir = filepath.Dir(testenv.WriteFile(t, "rules.json", string(text)))
	assert.NoError(t, os.WriteFile(filepath.Join(cmd.Dir, "alerts.yaml"), []byte(testenv.ReadFile(t, "testdata/alerts.yaml")), 0o600))
	testenv.Must(testenv.Output(cmd))(t)
}

func TestAlertsFireWhenTheyShouldAndOnlyThen(t *testing.T) {
	t.Parallel()
	alerts := alertsOf(t, helm.Render(t, monitored))
	promtool(t, alerts, "test", "rules", "alerts.yaml")
	for _, alert := range alerts {
		assert.Contains(t, testenv.ReadFile(t, "testdata/alerts.yaml"), "alertname: "+alert.Alert)
		assert.Contains(t, testenv.ReadFile(t, "../../docs/alerts.md"), "## "+alert.Alert+"\n")
		assert.Contains(t, testenv.ReadFile(t, "../../chart/values.schema.json"), `"`+alert.Alert+`"`)
	}
}

func TestOnlyWhatNeedsAPersonNowIsCritical(t *testing.T) {
	t.Parallel()
	var critical []string
	for _, alert := range alertsOf(t, helm.Render(t, monitored)) {
		// HOLD_ALERTS knows our own alerts by this prefix.
		assert.Equal(t, alert.Alert+" has our prefix", strings.HasPrefix(alert.Alert, "NodeRecycler"), true)
		if alert.Labels["severity"] == "critical" {
			critical = append(critical, alert.Alert)
		}
	}
	assert.SameElements(t, "the critical alerts", critical, "NodeRecyclerNoLeader", "NodeRecyclerDeadlineNear", "NodeRecyclerRepairBlocked")
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	promtool(t, panelsOf(t, helm.Render(t, monitored)), "check", "rules", "rules.json")
}

func TestAlertsCanBeLeftOutLabelledAndLinked(t *testing.T) {
	t.Parallel()
	alerts := alertsOf(t, helm.Render(t, `{dryRun: true, prometheusRule: {enabled: true, disabled: [NodeRecyclerMissedWindow], alertLabels: {tier: 1}, runbookURL: "https://example.com/alerts"}}`))
	assert.Equal(t, "alerts left out", len(alertsOf(t, helm.Render(t, monitored)))-len(alerts), 4)
	for _, alert := range alerts {
		assert.Equal(t, alert.Alert+" is unwanted", slices.Contains([]string{"NodeRecyclerMissedWindow", "NodeRecyclerNoLeader", "NodeRecyclerDeadlineNear", "NodeRecyclerAgentBlind"}, alert.Alert), false)
		assert.Equal(t, alert.Alert+"'s label", alert.Labels["tier"], "1")
		assert.Equal(t, alert.Alert+"'s runbook", alert.Annotations["runbook_url"], "https://example.com/alerts#"+strings.ToLower(alert.Alert))
	}
}

// scrape returns the metrics of a leader that has a series in every metric.
func scrape(t *testing.T) string {
	t.Helper()
	calendar, err := windows.Parse("", "", "UTC")
	assert.NoError(t, err)
	now := time.Now()
	node := &fleet.Node{Name: "a", Pool: "p"}
	node.State.Retirement = &fleet.Retirement{Phase: fleet.Waiting, Kind: fleet.Expiry, Started: now, Disruptions: []fleet.Disruption{{Reason: fleet.ReasonBudgetOverridden}}}
	failing := &fleet.Node{Name: "b", Pool: "p", Ready: true, Terminates: now}
	failing.State = fleet.State{
		Retirement: &fleet.Retirement{Phase: fleet.Releasing, FailingSince: now}, FailedAttempt: &fleet.FailedAttempt{Kind: fleet.Expiry},
	}
	metrics := report.NewMetrics("test", func() *plan.Result {
		return &plan.Result{
			Now: now, Settings: &plan.Settings{Default: plan.Policy{Calendar: calendar}},
			Ledger:   fleet.Ledger{Steering: fleet.Steering{Paused: true, At: now, Pools: []fleet.Steering{{Pool: "p", Paused: true, At: now}}}},
			Entries:  []plan.Entry{{Node: node, Kind: fleet.Expiry, Start: now, Deadline: now}, {Node: failing, Kind: fleet.Expiry}},
			Warnings: []plan.Warning{{Reason: fleet.ReasonNodeAtRisk, Node: failing}},
			Pools:    []plan.PoolSummary{{Pool: plan.Pool{Name: "p"}}},
		}
	})
	metrics.SetLeader(true)
	for _, reason := range []fleet.Reason{fleet.ReasonWorkloadDown, fleet.ReasonJobInterrupted, fleet.ReasonBudgetOverridden} {
		metrics.Record(fleet.Event{Reason: reason, Disruptions: []fleet.Disruption{{Reason: reason, Block: fleet.Block{Pod: "shop/web"}}}})
	}
	metrics.SetQueueNodes(0, 1)
	response := httptest.NewRecorder()
	metrics.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func TestEveryMetricAndLabelThatAQueryNamesExists(t *testing.T) {
	t.Parallel()
	m, served := helm.Render(t, monitored), scrape(t)
	names := regexp.MustCompile(`node_recycler_\w+`)
	groups := regexp.MustCompile(`by \(([^)]*)\)`)
	matchers := regexp.MustCompile(`(\w+)(!=|=~|=)"([^"]*)"`)

	for _, query := range slices.Concat(alertsOf(t, m), panelsOf(t, m)) {
		if query.Alert == "NodeRecyclerAgentBlind" {
			continue // its series are those of kube-state-metrics
		}
		// Prometheus adds the namespace, whatever its value.
		series := `{namespace="ops"}`
		for _, name := range names.FindAllString(query.Expr, -1) {
			lines := regexp.MustCompile(`(?m)^`+name+`[{ ].*$`).FindAllString(served, -1)
			if len(lines) == 0 {
				t.Errorf("%s is not served, in %s", name, query.Expr)
			}
			series += strings.Join(lines, "\n")
		}
		for _, group := range groups.FindAllStringSubmatch(query.Expr, -1) {
			for label := range strings.SplitSeq(group[1], ", ") {
				assert.Contains(t, series, label+`="`)
			}
		}
		for _, matcher := range matchers.FindAllStringSubmatch(query.Expr, -1) {
			if label, operator, value := matcher[1], matcher[2], matcher[3]; operator == "=~" {
				assert.Contains(t, series, label+`="`)
			} else {
				assert.Contains(t, series, label+`="`+value+`"`)
			}
		}
	}
}
