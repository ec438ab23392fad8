package config

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/spf13/pflag"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

type env map[string]string

// sources are what a person gives: variables, flags and the text of config.yaml.
type sources struct {
	env  env
	args []string
	file string
}

func (in sources) load(t *testing.T) (*Config, error) {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	AddFlags(flags)
	if in.file != "" {
		t.Chdir(t.TempDir())
		if err := os.WriteFile("config.yaml", []byte(in.file), 0o600); err != nil {
			t.Fatal(err)
		}
		in.args = append([]string{"--config=config.yaml"}, in.args...)
	}
	if err := flags.Parse(in.args); err != nil {
		t.Fatal(err)
	}
	return Load(flags, func(name string) string { return in.env[name] })
}

func (in sources) must(t *testing.T) *Config {
	t.Helper()
	c, err := in.load(t)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func (in sources) refused(t *testing.T, want ...string) string {
	t.Helper()
	_, err := in.load(t)
	if err == nil {
		t.Errorf("%.200v was accepted; want an error with %q", in, want)
		return ""
	}
	for _, piece := range want {
		if !strings.Contains(err.Error(), piece) {
			t.Errorf("error %q lacks %q", err, piece)
		}
	}
	return err.Error()
}

// diff compares calendars by what they mean.
func diff(want, got *Config) string {
	return cmp.Diff(want, got, cmpopts.IgnoreUnexported(Config{}), cmpopts.EquateEmpty(),
		cmp.Transformer("meaning", func(c *windows.Calendar) []string {
			if c == nil {
				return nil
			}
			meaning := []string{c.Location().String()}
			for _, r := range c.Rules() {
				meaning = append(meaning, r.List+" "+r.Meaning)
			}
			return meaning
		}))
}

func TestDefaults(t *testing.T) {
	always, err := windows.Parse("", "", "UTC")
	if err != nil {
		t.Fatal(err)
	}
	want := &Config{
		Plan: plan.Settings{
			Default: plan.Policy{
				Calendar: always, MinAge: 10 * time.Minute, SafetyMargin: 5 * time.Minute, MinGap: 30 * time.Minute,
				MaxUnavailable: plan.Share{Value: 10, Percent: true}, ReplacementTimeout: 15 * time.Minute,
				PrepareAhead: time.Hour, MakeRoom: true, RoomTimeout: 10 * time.Minute, StartFirst: true,
				DrainTimeout: 300 * time.Second, OnDrainTimeout: plan.Auto, ForceWithin: time.Hour,
				ExcludeFromLoadBalancers: true, VolumeDetachTimeout: time.Minute,
				Repair: plan.RepairPolicy{After: 30 * time.Minute, MaxUnhealthy: plan.Share{Value: 20, Percent: true}},
			},
			Notices: plan.NoticePolicy{Spot: true, Scheduled: true, Lifecycle: true, HeartbeatInterval: 20 * time.Second},
		},
		Interval: 600 * time.Second, LeaderElect: true,
		MetricsAddress: ":9001", MetricsPath: "/metrics", LogFormat: "text", LogLevel: "info",
		Queue: Queue{Visibility: 20 * time.Second, ManagedTag: "aws-node-termination-handler/managed"},

		Webhook:      Webhook{Format: "auto"},
		Placeholders: Placeholders{Image: "registry.k8s.io/pause:3.10"},
	}
	if d := diff(want, sources{}.must(t)); d != "" {
		t.Error(d)
	}
}

func TestPrecedence(t *testing.T) {
	const file, published = "drainTimeout: 3", "drainTimeout: 4"
	for name, c := range map[string]struct {
		sources
		published string
		want      int
	}{
		"flag":           {sources{env{"DRAIN_TIMEOUT": "2"}, []string{"--drain-timeout=1"}, file}, published, 1},
		"variable":       {sources{env: env{"DRAIN_TIMEOUT": "2"}, file: file}, published, 2},
		"empty variable": {sources{env: env{"DRAIN_TIMEOUT": ` "" `}, file: file}, published, 3},
		"published":      {sources{file: "drainTimeout:"}, published, 4},
		"empty flag":     {sources{env{"DRAIN_TIMEOUT": "2"}, []string{"--drain-timeout="}, file}, published, 300},
		"default":        {sources{}, "", 300},
	} {
		t.Run(name, func(t *testing.T) {
			cfg, err := c.must(t).WithPublished(c.published)
			if err != nil {
				t.Fatal(err)
			}
			if got := cfg.Plan.Default.DrainTimeout; got != time.Duration(c.want)*time.Second {
				t.Errorf("got %v, want %d s", got, c.want)
			}
		})
	}
}

func TestEachSettingReachesItsField(t *testing.T) {
	const queue = "https://sqs.eu-west-1.amazonaws.com/1/q"
	for _, c := range []struct {
		env  env
		want func(*Config, *plan.Policy, *plan.NoticePolicy)
	}{
		{env{"MAX_AGE": "7d", "MIN_AGE": "1h", "SAFETY_MARGIN": "0", "MIN_GAP": "90", "REPLACEMENT_TIMEOUT": "1h", "FORCE_WITHIN": "2h"},
			func(_ *Config, p *plan.Policy, _ *plan.NoticePolicy) {
				p.MaxAge, p.MinAge, p.SafetyMargin, p.MinGap = week, time.Hour, 0, 90*time.Second
				p.ReplacementTimeout, p.ForceWithin = time.Hour, 2*time.Hour
			}},
		{env{"MAX_UNAVAILABLE": " 2\n", "ON_MISSED_WINDOW": "Recycle", "ON_DRAIN_TIMEOUT": "'abort'"},
			func(_ *Config, p *plan.Policy, _ *plan.NoticePolicy) {
				p.MaxUnavailable, p.RecycleOnMissedWindow, p.OnDrainTimeout = plan.Share{Value: 2}, true, plan.Abort
			}},
		{env{"ON_MISSED_BUDGET": "recycle", "CLUSTER_MAX_UNAVAILABLE": "3", "CORDON_AHEAD": "3h", "AVOID_HOURS": "none"},
			func(c *Config, p *plan.Policy, _ *plan.NoticePolicy) {
				p.RecycleOnMissedBudget, c.Plan.ClusterMaxUnavailable, p.CordonAhead = true, plan.Share{Value: 3}, 3*time.Hour
			}},
		{env{"EXCLUDE_FROM_LOAD_BALANCERS": "no", "LOAD_BALANCER_DELAY": "30", "VOLUME_DETACH_TIMEOUT": "0"},
			func(_ *Config, p *plan.Policy, _ *plan.NoticePolicy) {
				p.ExcludeFromLoadBalancers, p.LoadBalancerDelay, p.VolumeDetachTimeout = false, 30*time.Second, 0
			}},
		{env{"REPAIR": "On", "REPAIR_AFTER": "5m", "REPAIR_MAX_UNHEALTHY": "50 %", "REPAIR_KEEP_WINDOWS": "1"},
			func(_ *Config, p *plan.Policy, _ *plan.NoticePolicy) {
				p.Repair = plan.RepairPolicy{Enabled: true, After: 5 * time.Minute, MaxUnhealthy: plan.Share{Value: 50, Percent: true}, KeepWindows: true}
			}},
		{env{"ENABLE_SPOT_INTERRUPTION_DRAINING": "false", "ENABLE_REBALANCE_DRAINING": "true", "SCHEDULED_EVENT_START": "early"},
			func(_ *Config, _ *plan.Policy, n *plan.NoticePolicy) {
				n.Spot, n.Rebalance, n.ScheduledEarly = false, true, true
			}},
		{env{"ENABLE_SCHEDULED_EVENT_DRAINING": "false", "ENABLE_REBALANCE_MONITORING": "true"},
			func(_ *Config, _ *plan.Policy, n *plan.NoticePolicy) { n.Scheduled, n.RebalanceCordon = false, true }},
		{env{"ENABLE_ASG_LIFECYCLE_DRAINING": "false", "CORDON_ONLY": "true"},
			func(_ *Config, _ *plan.Policy, n *plan.NoticePolicy) { n.Lifecycle, n.CordonOnly = false, true }},
		{env{"POD_TERMINATION_GRACE_PERIOD": "-1", "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS": "-1", "HEARTBEAT_INTERVAL": "-1", "HEARTBEAT_UNTIL": "-1"},
			func(*Config, *plan.Policy, *plan.NoticePolicy) {}},
		{env{"POD_TERMINATION_GRACE_PERIOD": "0", "NODE_TERMINATION_GRACE_PERIOD": "120", "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS": "5", "HEARTBEAT_INTERVAL": "30", "HEARTBEAT_UNTIL": "60"},
			func(_ *Config, _ *plan.Policy, n *plan.NoticePolicy) {
				n.PodGrace, n.DrainTimeout, n.HookDelay = time.Second, 2*time.Minute, 5*time.Second
				n.HeartbeatInterval, n.HeartbeatUntil = 30*time.Second, time.Minute
			}},
		{env{"QUEUE_URL": queue, "MANAGED_TAG": "ours", "DELETE_SQS_MSG_IF_NODE_NOT_FOUND": "true", "SQS_MSG_VISIBILITY_TIMEOUT_SEC": "60"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.Queue = Queue{queue, time.Minute, "ours", true}
			}},
		{env{"QUEUE_URL": queue, "ENABLE_SQS_TERMINATION_DRAINING": "true", "CHECK_TAG_BEFORE_DRAINING": "false"},
			func(c *Config, _ *plan.Policy, n *plan.NoticePolicy) {
				c.Queue.URL, c.Queue.ManagedTag, n.QueueAlways = queue, "", true
			}},
		{env{"QUEUE_URL": queue, "ENABLE_SQS_TERMINATION_DRAINING": "false"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.Warnings = []string{"QUEUE_URL is not read, because ENABLE_SQS_TERMINATION_DRAINING is false; unset that to read the queue"}
			}},
		{env{"GCP_ENDPOINT": "http://[::1]:80/", "AWS_ENDPOINT": "aws.example", "AWS_REGION": "eu-west-1"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.GCPEndpoint, c.AWSEndpoint, c.AWSRegion = "http://[::1]:80", "https://aws.example", "eu-west-1"
			}},
		{env{"WEBHOOK_URL": "https://hooks.example/a\n", "WEBHOOK_PROXY": "tcp://proxy:3128", "WEBHOOK_HEADERS": `'{"A": "b"}'`, "WEBHOOK_TEMPLATE": `"{{.Kind}}" on "{{.NodeName}}"`},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.Webhook = Webhook{"https://hooks.example/a", "http://proxy:3128", map[string]string{"A": "b"}, "auto", `"{{.Kind}}" on "{{.NodeName}}"`}
			}},
		{env{"KUBECONFIG": "a:b", "CONTEXT": "not ours", "NAMESPACE": "not ours", "POD_NAME": "p", "POD_NAMESPACE": "ops", "NODE_NAME": "n"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.Kubeconfig, c.PodName, c.PodNamespace, c.NodeName = "a:b", "p", "ops", "n"
			}},
		{env{"INTERVAL": "1", "DRY_RUN": "TRUE", "LEADER_ELECT": "false", "METRICS_LISTEN_ADDRESS": "9101", "METRICS_PATH": "prom/"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.Interval, c.DryRun, c.LeaderElect, c.MetricsAddress, c.MetricsPath = time.Second, true, false, ":9101", "/prom"
			}},
		{env{"ESTAFETTE_LOG_FORMAT": "stackdriver", "LOG_LEVEL": "WARNING", "CLEAN_SHUTDOWN_PODS": "yes"},
			func(c *Config, _ *plan.Policy, _ *plan.NoticePolicy) {
				c.LogFormat, c.LogLevel, c.CleanShutdownPods = "json", "warn", true
			}},
		{env{"ESTAFETTE_LOG_FORMAT": "v3", "LOG_FORMAT": "console"}, func(*Config, *plan.Policy, *plan.NoticePolicy) {}},
	} {
		want := sources{}.must(t)
		c.want(want, &want.Plan.Default, &want.Plan.Notices)
		if d := diff(want, sources{env: c.env}.must(t)); d != "" {
			t.Errorf("%v:\n%s", c.env, d)
		}
	}
}

func TestAvoidedHoursAreTakenOutOfEachPoolsOwnCalendar(t *testing.T) {
	c := sources{file: `
avoidHours: [Sat, Sun]
pools:
- {name: nights, selector: a, whitelistHours: 22:00-06:00}
- {name: any, selector: b, avoidHours: ""}`}.must(t)
	c, err := sources{}.must(t).WithPublished(c.Publish())
	if err != nil {
		t.Fatal(err)
	}
	nights, friday := c.Plan.Overrides["nights"], time.Date(2027, 3, 5, 23, 0, 0, 0, time.UTC)
	got := []bool{nights.Preferred.Allowed(friday), nights.Preferred.Allowed(friday.Add(-6 * time.Hour)), nights.Preferred.Allowed(friday.Add(day)), nights.Calendar.Allowed(friday.Add(day))}
	if !cmp.Equal(got, []bool{true, false, false, true}) || c.Plan.Overrides["any"].Preferred != nil {
		t.Errorf("nights allows %v, and the other pool prefers %v", got, c.Plan.Overrides["any"].Preferred)
	}
	sources{args: []string{"--avoid-hours", "Sat", "--avoid-hours", "soon"}}.refused(t, "AVOID_HOURS: ", "(--avoid-hours)")
}

func TestEstafettesFlagsAreAccepted(t *testing.T) {
	want := sources{env: env{"WHITELIST_HOURS": "09:00 - 12:00", "BLACKLIST_HOURS": "Sat; Sun", "INTERVAL": "60", "DRAIN_TIMEOUT": "100"}}.must(t)
	got := sources{args: []string{"-w", "09:00 - 12:00", "-b", "Sat", "-b", "Sun", "-i", "60", "-f", "a: b", "--drain-timeout", "100"}}.must(t)
	if d := diff(want, got); d != "" {
		t.Error(d)
	}
	if got.Scope(nil).Filtered {
		t.Error("-f filters nothing")
	}
}

func TestABadValueNamesTheSettingTheMistakeAndTheFix(t *testing.T) {
	for _, c := range [][4]string{
		{"DRAIN_TIMEOUT", "soon", `"soon"`, `"5m"`},
		{"DRAIN_TIMEOUT", "0", `"0"`, "from 1s"},
		{"INTERVAL", "500ms", `"500ms"`, "from 1s"},
		{"MAX_AGE", "366d", `"366d"`, "to 365d"},
		{"MAX_AGE", "24", "24s is not above MIN_AGE", "bare number is seconds"},
		{"MAX_UNAVAILABLE", "0%", `"0%"`, "pause"},
		{"MAX_UNAVAILABLE", "0.1", `"0.1"`, `"100%"`},
		{"MAX_UNAVAILABLE", "101%", `"101%"`, `"100%"`},
		{"LOAD_BALANCER_DELAY", "5m", "DRAIN_TIMEOUT", "lower it"},
		{"POD_TERMINATION_GRACE_PERIOD", "-2", `"-2"`, "write seconds"},
		{"DRY_RUN", "ture", `"ture"`, "true nor false"},
		{"ON_DRAIN_TIMEOUT", "kill", `"kill"`, "auto, force or abort"},
		{"WHITELIST_HOURS", "09:00-10:00, 9-5", `9-5`, "09:00-17:00"},
		{"AVOID_HOURS", "9-5", `9-5`, "09:00-17:00"},
		{"TIMEZONE", "Amsterdam", `"Amsterdam"`, "Europe/Amsterdam"},
		{"FILTERS", "a: b; pool", `"pool" has no colon`, "key: a, b"},
		{"FILTERS", "a: b, c: d", `"c: d"`, "; other: c"},
		{"FILTERS", "a: b; a: c", `"a" comes twice`, "a, b"},
		{"FILTERS", "a!=b", `"a!"`, "key: a"},
		{"FILTERS", ";", "names no label", "key: a"},
		{"NODE_SELECTOR", "pool: batch", `"pool: batch"`, "pool=batch"},
		{"METRICS_PATH", "/healthz", "taken", "/metrics"},
		{"METRICS_PATH", "/", "taken", "/metrics"},
		{"METRICS_PATH", "/api/v1/plan", "taken", "/metrics"},
		{"METRICS_PATH", "/{x}", "plain path", "/metrics"},
		{"METRICS_LISTEN_ADDRESS", ":70000", `":70000"`, ":9001"},
		{"GCP_ENDPOINT", "http://compute.example", "loopback only", "https://"},
		{"GCP_ENDPOINT", "http://127.0.0.1.example", "loopback only", "https://"},
		{"GCP_ENDPOINT", "https://compute.example/compute/v1", "scheme and a host", "https://compute.googleapis.com"},
		{"QUEUE_URL", "arn:aws:sqs:eu-west-1:1:q", "arn:aws", "https://sqs."},
		{"ENABLE_SQS_TERMINATION_DRAINING", "true", "needs a queue", "QUEUE_URL"},
		{"CONFIG_FILE", "absent.yaml", "absent.yaml", "no such file"},
		{"MANAGED_TAG", strings.Repeat("x", maxValue+1), "limit", "64 KiB"},
	} {
		sources{env: env{c[0]: c[1]}}.refused(t, c[0], c[2], c[3])
	}
	sources{env: env{"MIN_AGE": "x"}, args: []string{"--min-gap=y", "-b", "z"}}.refused(t, "MIN_AGE: ", "MIN_GAP (--min-gap)", "BLACKLIST_HOURS", "(--blacklist-hours)")
}

func TestSecretsStayOutOfErrors(t *testing.T) {
	for _, in := range []sources{
		{env: env{"WEBHOOK_URL": "hooks.example/s3cret"}},
		{env: env{"WEBHOOK_URL": "https://hooks.example/%s3cret"}},
		{env: env{"WEBHOOK_PROXY": "ftp://me:s3cret@proxy"}},
		{env: env{"WEBHOOK_HEADERS": "Authorization: s3cret"}},
		{env: env{"WEBHOOK_HEADERS": `{"Token": "s3cret", "token": "other"}`}},
		{env: env{"WEBHOOK_HEADERS": `{"Bearer s3cret": ""}`}},
		{env: env{"GCP_ENDPOINT": "https://me:s3cret@compute.example"}},
		{file: "webhookUrl:https://hooks.example/s3cret"},
		{file: "webhookUrl=https://hooks.example/s3cret: x"},
		{file: "webhookHeaders: {Token: *s3cret}"},
		{file: "webhookHeaders: {Token: !s3cret }"},
	} {
		if message := in.refused(t); strings.Contains(message, "s3cret") {
			t.Errorf("the secret is in %q", message)
		}
	}
}

func TestWarnings(t *testing.T) {
	for want, in := range map[string]sources{
		"WEBHOOK_TEMPLATE uses .AccountId":               {env: env{"WEBHOOK_URL": "https://a", "WEBHOOK_TEMPLATE": `{"a":"{{ .AccountId }}"}`}},
		"HEARTBEAT_INTERVAL is 16m40s":                   {env: env{"HEARTBEAT_INTERVAL": "1000"}},
		"TAINT_EFFECT is NoExecute":                      {env: env{"TAINT_NODE": "true", "TAINT_EFFECT": "noexecute"}},
		"KUBE_API_QPS is aws-node-termination-handler's": {env: env{"KUBE_API_QPS": "true"}},
		"MAX_AGE is only 12m":                            {env: env{"MAX_AGE": "720"}},
		"nothing in config.yaml":                         {file: "# minAge: 1h"},
		"add up to 24h":                                  {env: env{"MIN_AGE": "1d"}},
		"more than half of a preemptible VM's 24h":       {env: env{"DRAIN_TIMEOUT": "1d"}},
		"DRAIN_TIMEOUT is 5h, more than half of MAX_AGE": {env: env{"DRAIN_TIMEOUT": "5h", "MAX_AGE": "8h"}},
		"CORDON_AHEAD is 8h, more than a quarter":        {env: env{"CORDON_AHEAD": "8h"}},
		"drainTimeout (config.yaml line 2) is ignored, because the variable DRAIN_TIMEOUT is set too": {
			env: env{"MIN_AGE": "1h", "DRAIN_TIMEOUT": "2m"}, file: "minAge: 1h\ndrainTimeout: 9m"},
		"because --interval is set too": {args: []string{"-i", "2m"}, file: "interval: 9m"},
		"WEBHOOK_URL is unset":          {env: env{"WEBHOOK_TEMPLATE": "x"}},
		"WEBHOOK_FORMAT does nothing":   {env: env{"WEBHOOK_URL": "https://a", "WEBHOOK_TEMPLATE": "x", "WEBHOOK_FORMAT": "Teams"}},
		"HEARTBEAT_UNTIL is shorter":    {env: env{"HEARTBEAT_UNTIL": "5"}},
		"pool a: MAX_AGE is only":       {file: "pools: [{name: a, selector: a, maxAge: 20m}]"},
		"while REPAIR is false":         {file: "repairConditions: [{condition: A, status: true, after: 1m}]\npools: [{name: a, selector: a}]"},
	} {
		if got := in.must(t).Warnings; len(got) != 1 || !strings.Contains(got[0], want) {
			t.Errorf("warnings are %q, want one with %q", got, want)
		}
	}
}

func TestScope(t *testing.T) {
	const preemptible, spot = "cloud.google.com/gke-preemptible", "cloud.google.com/gke-spot"
	managed, filtered := fleet.Scope{Filtered: true, Managed: true}, fleet.Scope{Filtered: true}
	for _, c := range []struct {
		env, labels env
		want        fleet.Scope
	}{
		{nil, env{preemptible: "true"}, managed},
		{nil, env{spot: "true"}, managed},
		{nil, env{spot: "false"}, filtered},
		{nil, nil, filtered},
		{env{"NODE_SELECTOR": "pool in (a, b), !gpu"}, env{"pool": "b"}, managed},
		{env{"NODE_SELECTOR": "pool=a"}, env{spot: "true"}, filtered},
		{env{"FILTERS": " key: a , b;other:c; "}, env{spot: "true", "key": "b", "other": "c"}, managed},
		{env{"FILTERS": "key: a, b; other: c"}, env{spot: "true", "key": "b"}, fleet.Scope{}},
		{env{"FILTERS": "key=a"}, env{"key": "a"}, filtered},
	} {
		if got := (sources{env: c.env}).must(t).Scope(c.labels); got != c.want {
			t.Errorf("%v makes %+v of %v, want %+v", c.env, got, c.labels, c.want)
		}
	}
}
