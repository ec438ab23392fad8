package charttest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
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
	"node-recycler/windows"
)

const monitored = "{prometheusRule: {enabled: true}, dashboard: {enabled: true}}"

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

func (m manifest) alerts(t *testing.T) []rule {
	t.Helper()
	return one[struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        metav1.ObjectMeta `json:"metadata"`
		Spec            ruleFile          `json:"spec"`
	}](t, m, "PrometheusRule").Spec.Groups[0].Rules
}

// panels returns the dashboard's queries as rules, with Grafana's variables filled in.
func (m manifest) panels(t *testing.T) []rule {
	t.Helper()
	var dashboard struct {
		Panels []struct{ Targets []rule }
	}
	must(t, json.Unmarshal([]byte(one[corev1.ConfigMap](t, m, "ConfigMap").Data["node-recycler.json"]), &dashboard))
	variables := strings.NewReplacer("$__interval", "5m", "$__rate_interval", "5m")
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
	must(t, err)
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	cmd.Dir = filepath.Dir(writeFile(t, "rules.json", string(text)))
	must(t, os.WriteFile(filepath.Join(cmd.Dir, "alerts.yaml"), []byte(readFile(t, "testdata/alerts.yaml")), 0o600))
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("promtool: %v\n%s", err, out)
	}
}

func TestAlertsFireWhenTheyShouldAndOnlyThen(t *testing.T) {
	t.Parallel()
	alerts := render(t, monitored).alerts(t)
	promtool(t, alerts, "test", "rules", "alerts.yaml")
	for _, alert := range alerts {
		mentions(t, readFile(t, "testdata/alerts.yaml"), "alertname: "+alert.Alert)
		mentions(t, readFile(t, "../../docs/alerts.md"), "## "+alert.Alert+"\n")
	}
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	t.Parallel()
	promtool(t, render(t, monitored).panels(t), "check", "rules", "rules.json")
}

func TestAlertsCanBeLeftOutAndLabelled(t *testing.T) {
	t.Parallel()
	alerts := render(t, `{dryRun: true, prometheusRule: {enabled: true, disabled: [NodeRecyclerMissedWindow], alertLabels: {tier: 1}}}`).alerts(t)
	equal(t, "alerts left out", len(render(t, monitored).alerts(t))-len(alerts), 2)
	for _, alert := range alerts {
		equal(t, alert.Alert+" is unwanted", slices.Contains([]string{"NodeRecyclerMissedWindow", "NodeRecyclerNoLeader"}, alert.Alert), false)
		equal(t, alert.Alert+"'s label", alert.Labels["tier"], "1")
	}
}

// scrape returns the metrics of a leader that has something to say in each.
func scrape(t *testing.T) string {
	t.Helper()
	calendar, err := windows.Parse("", "", "UTC")
	must(t, err)
	now := time.Now()
	node := &fleet.Node{Name: "a", Pool: "p"}
	node.State.Retirement = &fleet.Retirement{Phase: fleet.Waiting, Kind: fleet.Expiry, Started: now}
	metrics := report.NewMetrics("test", func() *plan.Result {
		return &plan.Result{
			Now: now, Settings: &plan.Settings{Default: plan.Policy{Calendar: calendar}},
			Ledger:  fleet.Ledger{Steering: fleet.Steering{Paused: true, At: now}},
			Entries: []plan.Entry{{Node: node, Kind: fleet.Expiry, Start: now, Deadline: now}},
			Pools:   []plan.Pool{{Name: "p"}},
		}
	})
	metrics.SetLeader(true)
	response := httptest.NewRecorder()
	metrics.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return response.Body.String()
}

func TestEveryMetricAndLabelThatAQueryNamesExists(t *testing.T) {
	t.Parallel()
	m, served := render(t, monitored), scrape(t)
	names := regexp.MustCompile(`node_recycler_\w+`)
	groups := regexp.MustCompile(`by \(([^)]*)\)`)
	matchers := regexp.MustCompile(`(\w+)(!=|=~|=)"([^"]*)"`)

	for _, query := range slices.Concat(m.alerts(t), m.panels(t)) {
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
				mentions(t, series, label+`="`)
			}
		}
		for _, matcher := range matchers.FindAllStringSubmatch(query.Expr, -1) {
			if label, operator, value := matcher[1], matcher[2], matcher[3]; operator == "=~" {
				mentions(t, series, label+`="`)
			} else {
				mentions(t, series, label+`="`+value+`"`)
			}
		}
	}
}
