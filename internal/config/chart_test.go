package config

import (
	"strings"
	"testing"
	"time"
)

func loadValues(text, key string) (*Config, error) {
	return LoadChartValues("v.yaml", strings.NewReader(text), key)
}

func TestABadChartValueIsRefusedWithTheFileAndTheKey(t *testing.T) {
	for values, want := range map[string]string{
		"timezone: Europe/Amsterdm":               "(v.yaml: timezone)",
		"whitelistHours: 25:00 - 06:00":           "(v.yaml: whitelistHours)",
		"blacklistHours: Someday":                 "(v.yaml: blacklistHours)",
		"avoidHours: [Sat, Sun]":                  "v.yaml: avoidHours: write one value",
		"drainTimeout: soon":                      `(v.yaml: drainTimeout): "soon" is not a duration`,
		"interval: 0":                             "(v.yaml: interval)",
		"webhook: {url: s3cret}":                  "(v.yaml: webhook.url)",
		"config: {maxAge: soon}":                  "(v.yaml: config.maxAge)",
		"config: {maxAge: off}":                   `(v.yaml: config.maxAge): "false"`,
		"config: {maxAg: 1d}":                     `v.yaml: config: unknown key "maxAg"`,
		"config: |\n  TIMEZONE: Mars":             "(v.yaml: config.TIMEZONE)",
		"config: 'a: b: c'":                       "v.yaml: config: yaml:",
		"config: [a]":                             `v.yaml: config: expected "key: value"`,
		"extraEnv: {MIN_GAP: soon}":               "(v.yaml: extraEnv.MIN_GAP)",
		"extraEnv: [{name: A, value: b}]":         "v.yaml: extraEnv is a map",
		"extraArgs: [-w, Someday]":                "(v.yaml: extraArgs --whitelist-hours)",
		"extraArgs: [--min-age]":                  "v.yaml: extraArgs: flag needs an argument",
		"extraArgs: [--webhook-url s3cret]":       `v.yaml: extraArgs: unknown flag "webhook-url..."`,
		"extraArgs: [--dry-run, s3cret]":          "v.yaml: extraArgs[1] is not a flag",
		"extraArgs: [--min-age=1h, --min-age=2h]": "v.yaml: extraArgs: --min-age is given more than once",
		"extraArgs: [--dry-run=]":                 "v.yaml: extraArgs: --dry-run is empty",
		"extraArgs: [--config=]":                  "v.yaml: extraArgs: --config is empty",
		"{extraArgs: [--config=], config: {}}":    "v.yaml: extraArgs: --config is empty",
		"extraArgs: --dry-run":                    "v.yaml: extraArgs is a list",
		"config: {startfirst: true}":              `v.yaml: the chart has no value "config.startfirst"; did you mean "startFirst"?`,
		"agent: {extraEnv: {LOG_LEVEL: loud}}":    "(v.yaml: agent.extraEnv.LOG_LEVEL)",
		"agent: {port: 80}":                       "v.yaml: agent.port: write at least 1024",
		"webhook: {url:s3cret}":                   `no value "webhook.url..."`,
		"extraEnv: {WEBHOOK_URL: s3cret}":         "v.yaml: WEBHOOK_URL is a secret",
		"timezon: UTC":                            `v.yaml: the chart has no value "timezon"; did you mean "timezone"?`,
		"maxAge: 1d":                              "move it under config",
		"recycler: {timezone: Mars}":              "name that with --values-key",
		"{url:s3cret}":                            `no value "url..."`,
		"a: 1\nnode-recycler: {interval: x}":      "(v.yaml: node-recycler.interval)",
		"dryRun: true\n---\ntimezone: Mars":       "v.yaml: line 2 starts a second document",
		"config:\n\tmaxAge: 1d":                   "indent with spaces and not tabs",
		"dryRun: true\n# caf\xe9":                 "v.yaml: line 2 has a byte that is not UTF-8, which Helm refuses",
		"timezone: {{ .Values.s3cret }}":          "v.yaml: it is not YAML that Helm can read",

		"config: {pools: [{name: a, selector: a}, {name: b, selector: b, timezone: Mars}]}": "(v.yaml: config.pools[1].timezone)",
		"config: |\n  pools:\n  - {name: a, selector: a, drainTimeout: soon}":               "(v.yaml: config.pools[0].drainTimeout)",
	} {
		if _, err := loadValues(values, ""); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v, want an error with %q and no secret", values, err, want)
		}
	}
}

func TestChartValuesCanBeNestedAndMerged(t *testing.T) {
	const values = "{config: {pools: [&a {name: a, selector: a, minGap: 7m}, {<<: *a, name: b}]}, enabled: true}"
	for key, text := range map[string]string{
		"":            "other: {timezone: Mars}\nnode-recycler: " + values,
		"recycler":    "recycler: " + values,
		"spec.values": "kind: HelmRelease\nspec: {values: " + values + "}",
	} {
		if c, err := loadValues(text, key); err != nil || c.Plan.Overrides["b"].MinGap != 7*time.Minute {
			t.Errorf("under %q, pool b did not get the gap of pool a; the error is %v", key, err)
		}
	}
	if _, err := loadValues(values, "spec.values"); err == nil || !strings.Contains(err.Error(), `nothing under "spec.values"`) {
		t.Errorf("a key that is missing: got %v", err)
	}
}

func TestOnlyASubchartCanBeTurnedOff(t *testing.T) {
	for key, text := range map[string]string{"": "node-recycler: {enabled: false}", "alias": "alias: {enabled: false}"} {
		if _, err := loadValues(text, key); err != nil {
			t.Errorf("%s: %v", text, err)
		}
	}
	if _, err := loadValues("spec: {values: {enabled: false}}", "spec.values"); err == nil || !strings.Contains(err.Error(), "would still be installed") {
		t.Errorf("a release of its own: got %v", err)
	}
}

func TestWarningsAboutChartValues(t *testing.T) {
	for values, want := range map[string]string{
		"{drainTimeout: 2m, config: {drainTimeout: 9m}}": "drainTimeout (v.yaml: config.drainTimeout) is ignored, because v.yaml: drainTimeout is set too; keep one",
		"{interval: 2m, extraEnv: {INTERVAL: 9m}}":       "interval (v.yaml: interval) is ignored, because v.yaml: extraEnv.INTERVAL is set too; keep one",
		"extraArgs: [--config=/mine.yaml]":               "v.yaml: extraArgs --config names a file in the pod, which is not checked, and which is read in place of config",
		"{extraArgs: [--config=], config: {minAge: 1h}}": "v.yaml: extraArgs --config is empty, so the controller reads no settings file and ignores config",
		"priorityClass: {create: false}": "placeholders have no PriorityClass, so none are made, and no room is held before a drain; " +
			"set placeholders.priorityClass.name or placeholders.priorityClass.create=true, or else config.makeRoom=false",
		"{priorityClass: {create: false}, config: {makeRoom: false}}": "",
		"extraArgs: [-w, Sat, -w, Sun, --min-age=1h, --min-age=1h]":   "",
		"config: '# minAge: 1h'":                                      "",
		"# timezone: UTC":                                             "there is nothing in v.yaml, so the defaults apply",
		"{dryRun: false, config: {dryRun: true}}":                     "",
		"webhook: {existingSecret: mine, template: x}":                "",
	} {
		c, err := loadValues(values, "")
		if err != nil {
			t.Errorf("%s: %v", values, err)
		} else if got := strings.Join(c.Warnings, "\n"); got != want {
			t.Errorf("%s: the warnings are %q, want %q", values, got, want)
		}
	}
}
