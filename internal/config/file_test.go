package config

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"node-recycler/internal/plan"
)

const poolsFile = `
whitelistHours: Mon-Fri 22:00-06:00
blacklistHours: 2027-12-24..2028-01-02
repair: yes
repairConditions:
  - {condition: KernelDeadlock, status: true, after: 5m}
pools:
  - name: batch
    selector: pool in (batch, gpu)
    whitelistHours: Sat, Sun
    blacklistHours: ""
    maxUnavailable: 50%
  - name: gpu
    selector: {matchLabels: {accelerator: t4}}
    drainTimeout: 1h
    repairConditions:
      - {condition: GPUReady, status: "False", after: 10m}
`

func TestTheFileGivesTheSameSettingsAsVariables(t *testing.T) {
	for file, variables := range map[string]env{
		"---\n{}\n---\n":                                        nil,
		"leaderElect: no\nrepair: on":                           {"LEADER_ELECT": "false", "REPAIR": "true"},
		"minAge:\u00a01h":                                       {"MIN_AGE": "1h"},
		"drainTimeout: 010":                                     {"DRAIN_TIMEOUT": "10"},
		"DRAIN_TIMEOUT: 9\nmin-age: 8\n--min-gap: 7":            {"DRAIN_TIMEOUT": "9", "MIN_AGE": "8", "MIN_GAP": "7"},
		"whitelistHours: 22:00 - 02:00 # nights":                {"WHITELIST_HOURS": "22:00-02:00"},
		"blacklistHours: 2027-12-24":                            {"BLACKLIST_HOURS": "2027-12-24"},
		"whitelistHours:\n- Sat\n- Mon, Wed 09:00-12:00":        {"WHITELIST_HOURS": "Sat; Mon, Wed 09:00-12:00"},
		"# caf\xe9\nwebhookTemplate: café":                      {"WEBHOOK_TEMPLATE": "café"},
		"whitelistHours: |\n  Sat # caf\xe9":                    {"WHITELIST_HOURS": "Sat"},
		"whitelistHours: |\n  Sat\n  Mon 09:00-12:00":           {"WHITELIST_HOURS": "Sat; Mon 09:00-12:00"},
		"whitelistHours: ['Sat', 'Mon 09:00-12:00']":            {"WHITELIST_HOURS": "Sat; Mon 09:00-12:00"},
		"whitelistHours: [Sat, Sun]":                            {"WHITELIST_HOURS": "Sat; Sun"},
		"minAge: &age 1h\nminGap: *age":                         {"MIN_AGE": "1h", "MIN_GAP": "1h"},
		"\ufeffminAge: 1h\r\nminGap: 2h\r\n":                    {"MIN_AGE": "1h", "MIN_GAP": "2h"},
		"\xff\xfer\x00e\x00p\x00a\x00i\x00r\x00:\x00 \x00y\x00": {"REPAIR": "true"},
		"metricsListenAddress: :9101":                           {"METRICS_LISTEN_ADDRESS": ":9101"},
		"webhookHeaders: {A: 010, B: '{x}'}":                    {"WEBHOOK_HEADERS": `{"A": "010", "B": "{x}"}`},
	} {
		if d := diff(sources{env: variables}.must(t), sources{file: file}.must(t)); d != "" {
			t.Errorf("%q:\n%s", file, d)
		}
	}
}

func TestLabelsInTheFile(t *testing.T) {
	for _, file := range []string{
		"filters: 'a: x, y; b: true'\nnodeSelector: c=z",
		"filters: {a: [x, y], b: true}\nnodeSelector: {c: z}",
		"filters:\n- a: x, y\n- 'b: true'\nnodeSelector: [c, '!d']",
	} {
		c := sources{file: file}.must(t)
		if !c.Scope(env{"a": "y", "b": "true", "c": "z"}).Managed || c.Scope(env{"a": "y", "b": "true"}).Managed || c.Scope(env{"a": "y", "c": "z"}).Filtered {
			t.Errorf("%q selects the wrong nodes", file)
		}
	}
}

func TestAPoolOverridesTheFinalValues(t *testing.T) {
	c := sources{file: poolsFile, env: env{"DRAIN_TIMEOUT": "10m", "MAX_UNAVAILABLE": "3"}}.must(t)
	for want, labels := range map[string]env{"batch": {"pool": "gpu", "accelerator": "t4"}, "gpu": {"accelerator": "t4"}, "": {"pool": "web"}} {
		if got := c.Scope(labels).Override; got != want {
			t.Errorf("%v gets override %q, want %q", labels, got, want)
		}
	}
	batch, gpu := c.Plan.Overrides["batch"], c.Plan.Overrides["gpu"]
	if batch.DrainTimeout != 10*time.Minute || batch.MaxUnavailable.String() != "50%" || gpu.DrainTimeout != time.Hour || gpu.MaxUnavailable.String() != "3" {
		t.Errorf("batch is %+v and gpu is %+v", batch, gpu)
	}
	frozenSunday := time.Date(2027, 12, 26, 12, 0, 0, 0, time.UTC)
	if !batch.Calendar.Allowed(frozenSunday) || gpu.Calendar.Allowed(frozenSunday) || len(gpu.Calendar.Rules()) != 2 {
		t.Error("batch should have its own hours and no blacklist, and gpu the top-level ones")
	}
	want := []plan.Toleration{{Condition: "KernelDeadlock", Status: "True", After: 5 * time.Minute}, {Condition: "GPUReady", Status: "False", After: 10 * time.Minute}}
	if d := cmp.Diff([][]plan.Toleration{want[:1], want[1:]}, [][]plan.Toleration{batch.Repair.Conditions, gpu.Repair.Conditions}); d != "" {
		t.Error(d)
	}
	if d := cmp.Diff([]string{"GPUReady", "KernelDeadlock"}, c.Conditions()); d != "" {
		t.Error(d)
	}
}

func TestABadFileNamesTheLineAndTheFix(t *testing.T) {
	for file, want := range map[string]string{
		"minAge: 1h\nwhitelist: Sat":                                      `config.yaml line 2: unknown key "whitelist"; did you mean "whitelistHours"?`,
		"minAge: 1h\nMIN_AGE: 2h":                                         "line 2: minAge is already set on line 1",
		"\nminAge: soon":                                                  `MIN_AGE (config.yaml line 2): "soon"`,
		"minAge: [1h]":                                                    "write one value",
		"minAge: 1h\n---\nminGap: 1h":                                     "second document",
		"MIN_AGE=1h":                                                      `expected "key: value"`,
		"filters: a: b":                                                   "put quotes around",
		"whitelistHours:\n\t- Sat":                                        "line 2: found character that cannot start any token; indent with spaces and not tabs",
		"```yaml\nminAge: 1h\n```":                                        "remove any Markdown fence",
		"\nwebhookTemplate: caf\xe9":                                      "WEBHOOK_TEMPLATE (config.yaml line 2): the value has a byte that is not UTF-8",
		"nodeSelector: !gpu":                                              `"!" needs quotes`,
		"nodeSelector: {matchExpressions: [{key: a}]}":                    "kubectl -l",
		"whitelistHours: [Mon, Wed 09:00-12:00]":                          "quotes around each rule",
		"whitelistHours: [Mon 09:00-12:00, 13:00-14:00]":                  "quotes around each rule",
		"namespace: ops":                                                  "use --namespace",
		"pools: {batch: {}}":                                              "pools is a list",
		"pools: [{name: a}]":                                              "has no selector",
		"pools: [{name: a, selector: ''}]":                                "not a label selector",
		"pools: [{selector: a}]":                                          "has no name",
		"pools: [{name: a, nodeSelector: a}]":                             `did you mean "selector"?`,
		"pools: [{name: a, selector: a, dryRun: true}]":                   "dryRun cannot differ from pool to pool",
		"pools: [{name: a, selector: a, maxAge: 5m}]":                     "pool a: MAX_AGE (config.yaml line 1): 5m is not above MIN_AGE",
		"pools: [&a {name: a, selector: a}, *a]":                          "pools has a twice",
		"pools: [&a {name: a, selector: a}, {<<: *a}]":                    `"<<" is not supported`,
		"filters: &a [*a]":                                                "none inside its own anchor",
		"repairConditions: [{condition: A, status: 7}]":                   "True, False or Unknown",
		"repairConditions: [{type: A}]":                                   "condition, status, after",
		"repairConditions: [{condition: ready, status: true, after: 1m}]": "how a healthy node looks",
		strings.Repeat("#\n", maxFile):                                    "limit of 256 KiB",
	} {
		sources{file: file}.refused(t, want)
	}
}

func TestPublishedSettingsPlanTheSameAndHoldNoSecret(t *testing.T) {
	shared := env{"TIMEZONE": "Asia/Tokyo", "FILTERS": "a: b", "BLACKLIST_HOURS": "Mon\u00a009:00–10:00\nTue", "HEARTBEAT_INTERVAL": "-1", "QUEUE_URL": "https://sqs.example/1/q"}
	want := sources{file: poolsFile, env: shared}.must(t)
	want.Warnings = nil // that the variable replaces the file's blacklist is not published
	published := sources{file: poolsFile, env: shared, args: []string{
		"--webhook-url=https://h.example/s3cret", "--webhook-proxy=http://s3cret", `--webhook-headers={"A":"s3cret"}`,
		"--webhook-template=s3cret", "--gcp-endpoint=https://s3cret", "--kubeconfig=s3cret", "--dry-run",
	}}.must(t).Publish()
	if strings.Contains(published, "s3cret") {
		t.Errorf("published:\n%s", published)
	}
	laptop, err := sources{}.must(t).WithPublished(published)
	if err != nil {
		t.Fatal(err)
	}
	for _, got := range []*Config{laptop, sources{file: published}.must(t)} {
		if d := diff(want, got); d != "" {
			t.Error(d)
		}
		if labels := (env{"a": "c", "accelerator": "t4"}); got.Scope(labels) != want.Scope(labels) {
			t.Errorf("scope is %+v, want %+v", got.Scope(labels), want.Scope(labels))
		}
	}
}

func TestUnknownOrLocalPublishedKeysOnlyWarn(t *testing.T) {
	c, err := sources{}.must(t).WithPublished("minAge: 1h\nfromTheFuture: [1]\ngcpEndpoint: https://elsewhere.example\npools: [{name: a, selector: a, alsoNew: 1}]")
	if err != nil {
		t.Fatal(err)
	}
	if c.Plan.Overrides["a"].MinAge != time.Hour || c.GCPEndpoint != "" || len(c.Warnings) != 3 {
		t.Errorf("got %+v", c)
	}
}

func TestAnEmptyFileIsRefusedUnlessSomeoneWroteIt(t *testing.T) {
	sources{args: []string{"--config", os.DevNull}}.refused(t, "it is empty, as after a failed export")
	for _, file := range []string{"\n", " \t\r\n\u00a0", "\ufeff", "\xff\xfe\r\x00\n\x00", "---\n", "null\n", "~"} {
		sources{file: file}.refused(t, "config.yaml: it is empty")
	}
	for _, file := range []string{"# minAge: 1h\n", "---\n#\n", "{}"} {
		sources{file: file}.must(t)
	}
}

func TestAnEmptyValueThatWouldAllowEverythingIsRefused(t *testing.T) {
	sources{file: "whitelistHours: []"}.refused(t, "WHITELIST_HOURS (config.yaml line 1)", "never or always")
	sources{file: "pools:\n- name: a\n  selector: a\n  whitelistHours:\n  -\n  - ''"}.refused(t, "never or always")
	sources{file: "whitelistHours: ''\nblacklistHours: []"}.must(t)

	sources{args: []string{"--config", ""}}.refused(t, "--config is empty")
	sources{args: []string{"--config", ""}, env: env{"CONFIG_FILE": "missing.yaml"}}.must(t)
	sources{args: []string{"--dry-run="}, env: env{"DRY_RUN": "true"}}.refused(t, "--dry-run is empty")
}

func TestAliasesAreLimitedByWhatTheyStandFor(t *testing.T) {
	list := func(item string, n int) string { return "[" + strings.Repeat(item+",", n) + "]" }
	for _, file := range []string{
		"blacklistHours: &a " + strings.Repeat("x", 16_000) + "\npools: " + list("{blacklistHours: *a}", 200),
		"avoidHours: &a " + list("''", 999) + "\nblacklistHours: &b " + list("*a", 999) + "\nfilters: " + list("*b", 999),
	} {
		sources{file: file}.refused(t, "aliases stand for more text than the limit of 1 MiB")
	}
}

func TestTheCalendarsOfAllPoolsShareALimit(t *testing.T) {
	pools := "pools:\n"
	for i := range maxItems {
		pools += fmt.Sprintf("- {name: p%d, selector: a}\n", i)
	}
	sources{file: pools + "whitelistHours: cron(0 * * * *) for 30m"}.must(t)
	sources{file: pools + "whitelistHours: cron(*/5 * * * *) for 1m"}.refused(t, "pool p18: ", "limit of 2000000")
}

func TestAVeryLongListIsRefusedBeforeItIsParsed(t *testing.T) {
	sources{file: "filters: [" + strings.Repeat("a,", maxEntries)}.refused(t, "more lines and list items than the limit of 100000")
}
