package config

import (
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestAdviceNamesTheValueThatOverridesThePresentOne(t *testing.T) {
	const advice = "set SURGE=false, and raise DRAIN_TIMEOUT"
	for values, want := range map[string]string{
		"{}": "set config.surge=false, and raise drainTimeout",
		"config: {surge: true, drainTimeout: 9m}":                 "set config.surge=false, and raise config.drainTimeout",
		"extraEnv: {SURGE: true, DRAIN_TIMEOUT: 9m}":              "set extraEnv.SURGE=false, and raise extraEnv.DRAIN_TIMEOUT",
		"{extraArgs: [--surge], drainTimeout: 9m}":                "set --surge=false, and raise drainTimeout",
		"config: {pools: [{name: db, selector: a, surge: true}]}": "set config.surge=false, and raise drainTimeout (config.pools overrides surge for db)",
	} {
		cfg, err := loadValues(values, "")
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.InChartTerms(advice); got != want {
			t.Errorf("%s: got %q, want %q", values, got, want)
		}
	}
}

func TestAdviceKeepsTheNamesThatTheChartDoesNotSet(t *testing.T) {
	const kept = `; extraEnv.MIN_AGE, the variable MIN_AGE, "MIN_AGE", MIN_AGE (--min-age), KUBECONFIG, HTTPS_PROXY`
	for pod, want := range map[string]string{
		"":      "SURGE, config.minAge, GCP_ENDPOINT, alerts.headers",
		"pod-0": "extraEnv.SURGE, config.minAge, config.gcpEndpoint, alerts.headers",
	} {
		env := map[string]string{"SURGE": "true", "POD_NAME": pod}
		cfg, err := Load(pflag.NewFlagSet("", pflag.ContinueOnError), func(name string) string { return env[name] })
		if err != nil {
			t.Fatal(err)
		}
		if got := cfg.InChartTerms("SURGE, MIN_AGE, GCP_ENDPOINT, ALERTS_HEADERS" + kept); got != want+kept {
			t.Errorf("in pod %q: got %q, want %q", pod, got, want+kept)
		}
	}
}

func TestTheChartHasEveryValueThatAdviceCanName(t *testing.T) {
	for _, s := range allSettings() {
		if !s.hasChartValue() {
			continue
		}
		path := strings.Split(s.chartValue(), ".")
		values := "{" + strings.Join(path, ": {") + ": null" + strings.Repeat("}", len(path))
		if _, err := loadValues(values, ""); err != nil {
			t.Errorf("%s: %v", values, err)
		}
	}
}

func TestARefusalOfValuesNamesTheValueToSet(t *testing.T) {
	for values, want := range map[string]string{
		"alertmanagerUrl: http://a":                    "set alerts.alertmanagerURL instead",
		"webhookUrl: http://a":                         "set webhook.url instead",
		"config: {enableSqsTerminationDraining: true}": "true needs a queue; set queueURL",
	} {
		if _, err := loadValues(values, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q in it", values, err, want)
		}
	}
}
