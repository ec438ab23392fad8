package chart

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/config"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

func TestTheChartPassesHelmLint(t *testing.T) {
	t.Parallel()
	_, err := helm.Run(t, os.DevNull, "lint", "--strict", helm.ChartDir(t))
	assert.NoError(t, err)
}

func TestHelmAndCheckRefuseMistakesByName(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`whitelistHour: Sat`:                                      "whitelistHour",
		`enabled: false`:                                          "condition: node-recycler.enabled",
		`dryrun: true`:                                            "dryrun",
		`dryRun: "false"`:                                         "dryRun",
		`agent: {enable: true}`:                                   "enable",
		`secret: {existingsecret: mine}`:                          "existingsecret",
		`resources: {limit: {memory: 1Gi}}`:                       "limit",
		`resources: {limits: {memory: 128MB}}`:                    "memory",
		`securityContext: {runAsUsr: 1}`:                          "runAsUsr",
		`config: {startfirst: true}`:                              "startfirst",
		`config: {pools: [{name: a, selector: b, MIN_GAP: 1h}]}`:  "MIN_GAP",
		`webhook: ~`:                                              "webhook",
		`replicaCount: 101`:                                       "replicaCount",
		`agent: {extraEnv: {NODE_NAME: a}}`:                       "NODE_NAME",
		`image: {repository: a/estafette-gke-preemptible-killer}`: "estafette's image",
		`{placeholders: {priorityClass: {name: a}}, config: {placeholderPriorityClass: b}}`: "keep one",
		`secret: {googleServiceAccountKeyfileJson: "!", valuesAreBase64Encoded: true}`:      "--set-file",
		`config: ""`:                  "config is an empty text",
		`config: "\n"`:                "config is an empty text",
		`config: "null"`:              "config is an empty text",
		`config: "\ufeff---\r\n~\n"`:  "config is an empty text",
		`config: {maxUnavailible: 1}`: "maxUnavailible",
		`config: {pools: [{name: a, selector: b, dryRun: true}]}`:    "dryRun",
		`prometheusRule: {disabled: [NoLeader]}`:                     "disabled",
		`extraEnv: {RATIO: 1.10}`:                                    "RATIO",
		`extraEnv: {POD_NAME: a}`:                                    "POD_NAME",
		`image: {tag: 1.10}`:                                         "Put it in quotes",
		`image: {repository: ""}`:                                    "No image is published",
		`image: {repository: "example.com/a:1"}`:                     "Move that to image.tag",
		`{dryRun: true, extraEnv: {DRY_RUN: false}}`:                 "keep one",
		`{blacklistHours: Sat, config: {blacklistHours: Sun}}`:       "keep one",
		`{blacklistHours: Sat, extraArgs: [--blacklist-hours, Sun]}`: "keep one",
		`{avoidHours: Sat, extraEnv: {AVOID_HOURS: Sun}}`:            "keep one",
		`{whitelistHours: Sat, extraArgs: [-w, Sun]}`:                "keep one",
		`extraArgs: [--leader-elect=false]`:                          "every replica would retire nodes",
		`extraEnv: {WEBHOOK_URL: "https://example.com"}`:             "Set webhook.url",
		`config: "WEBHOOK_HEADERS: {a: b}"`:                          "Set webhook.headers",
		`webhook: {url: "https://example.com", existingSecret: a}`:   "Put those in the Secret",
		`webhook: {headers: {a: b}}`:                                 "without webhook.url",
		`secret: {googleServiceAccountKeyfileJson: key.json}`:        "--set-file",
		`serviceAccount: {create: false, annotations: {a: b}}`:       "Annotate your own",
	} {
		t.Run(values, func(t *testing.T) {
			t.Parallel()
			_, helmErr := helm.Template(t, values)
			assert.Contains(t, fmt.Sprint(helmErr), want)
			_, checkErr := config.LoadChartValues("values.yaml", strings.NewReader(values), "")
			assert.Contains(t, fmt.Sprint(checkErr), want)
		})
	}
}

func TestNoValueIsReinterpreted(t *testing.T) {
	t.Parallel()
	m := helm.Render(t, `
whitelistHours: 22:00 - 02:00
blacklistHours: |
  2026-12-24
  cron(0 2 1 * *) for 4h
avoidHours: 2026-12-25
drainTimeout: 1000000
webhook: {template: '{"text": "{{ $n := .NodeName }}$(POD_NAME) $$ #1"}'}
extraArgs: [--min-age, 10000000, "--filters=a: b"]
extraEnv: {REPAIR: true, "NO": false, ZERO: 0, BIG: 12345678901, SHARE: 10%, OCTAL: "010", MAP: "a: {b}", WORD: "null", GONE: ~}
extraPodLabels: {billed: true, centre: 12345678, app.kubernetes.io/name: other}
nodeSelector: {on-demand: true}
`, "--set", "image.tag=12345678")

	p := controller(t, m)
	assert.Equal(t, "arguments", p.Args, []string{"run", "--min-age", "10000000", "--filters=a: b"})
	assert.Equal(t, "variables", p.Env, map[string]string{
		"POD_NAME": "pod-0", "POD_NAMESPACE": "ops", "GOMEMLIMIT": p.Env["GOMEMLIMIT"],
		"PLACEHOLDER_IMAGE": "node-recycler:12345678", "PLACEHOLDER_PRIORITY_CLASS": "node-recycler-placeholder.ops",
		"WHITELIST_HOURS":  "22:00 - 02:00",
		"BLACKLIST_HOURS":  "2026-12-24\ncron(0 2 1 * *) for 4h\n",
		"AVOID_HOURS":      "2026-12-25",
		"DRAIN_TIMEOUT":    "1000000",
		"WEBHOOK_TEMPLATE": `{"text": "{{ $n := .NodeName }}$(POD_NAME) $$ #1"}`,
		"REPAIR":           "true", "NO": "false", "ZERO": "0", "BIG": "12345678901",
		"SHARE": "10%", "OCTAL": "010", "MAP": "a: {b}", "WORD": "null",
	})
	pod := controllerPod(t, m)
	assert.Equal(t, "labels", []string{pod.Labels["billed"], pod.Labels["centre"], pod.Labels["app.kubernetes.io/name"]}, []string{"true", "12345678", "node-recycler"})
	assert.Equal(t, "node selector", pod.Spec.NodeSelector["on-demand"], "true")
	assert.Equal(t, "image", pod.Spec.Containers[0].Image, "node-recycler:12345678")
}

func TestTheProgramReadsWhatTheChartWrites(t *testing.T) {
	t.Parallel()
	const file = `
maxUnavailable: 20%
maxAge: 2592000
drainTimeout: 7m
repair: true
repairConditions: [{condition: KernelDeadlock, status: True, after: 10m}]
pools: [{name: batch, selector: pool=batch, whitelistHours: "Sat, Sun"}]
`
	const values = `
whitelistHours: 22:00 - 02:00
timezone: Asia/Tokyo
dryRun: true
logFormat: json
queueURL: https://sqs.eu-west-1.amazonaws.com/123456789012/notices
webhook: {url: "https://example.com/hook", headers: {X-Retry: 3}}
agent: {enabled: true, port: 2000}
`
	for form, m := range map[string]helm.Manifest{
		"a map":  helm.Render(t, values+"config:"+strings.ReplaceAll(file, "\n", "\n  ")),
		"a file": helm.Render(t, values, "--set-file", "config="+testenv.WriteFile(t, "config.yaml", file)),
	} {
		t.Run(form, func(t *testing.T) {
			c := settings(t, controller(t, m))
			policy := c.Plan.Default
			assert.Equal(t, "23:00 and 12:00 in Tokyo allowed", []bool{
				policy.Calendar.Allowed(time.Date(2030, 1, 1, 14, 0, 0, 0, time.UTC)),
				policy.Calendar.Allowed(time.Date(2030, 1, 1, 3, 0, 0, 0, time.UTC)),
			}, []bool{true, false})
			assert.Equal(t, "durations", []time.Duration{policy.MaxAge, policy.DrainTimeout}, []time.Duration{720 * time.Hour, 7 * time.Minute})
			assert.Equal(t, "repair conditions", len(c.Conditions()), 1)
			assert.Equal(t, "pools", c.Overrides(), []string{"batch"})
			assert.Equal(t, "dry run and leader election", c.DryRun && c.LeaderElect, true)
			assert.Equal(t, "log format", c.LogFormat, "json")
			assert.Contains(t, c.Queue.URL, "/notices")
			assert.Equal(t, "webhook", c.Webhook, config.Webhook{URL: "https://example.com/hook", Format: "auto", Headers: map[string]string{"X-Retry": "3"}})

			agent := settings(t, m.Container(t, helm.One[appsv1.DaemonSet](t, m, "DaemonSet").Spec.Template, nil))
			assert.Equal(t, "the agent's address", agent.MetricsAddress, "127.0.0.1:2000")
			assert.Equal(t, "the agent's dry run", agent.DryRun, true)
		})
	}
}

func TestTheSchemaKnowsTheKeysOfTheSettingsFile(t *testing.T) {
	t.Parallel()
	type schema struct {
		Properties map[string]*schema
		Items      *schema
	}
	var root schema
	assert.NoError(t, json.Unmarshal([]byte(testenv.ReadFile(t, filepath.Join(helm.ChartDir(t), "values.schema.json"))), &root))
	top := root.Properties["config"].Properties

	// An empty key is refused where it does not belong, and is ignored elsewhere.
	takes := func(file string) bool {
		path := testenv.WriteFile(t, "config.yaml", file)
		_, err := config.Load(pflag.NewFlagSet("", pflag.ContinueOnError), func(name string) string {
			return map[string]string{"CONFIG_FILE": path}[name]
		})
		return err == nil
	}
	wantTop, wantPool := []string{"pools", "repairConditions"}, []string{"name", "repairConditions", "selector"}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	flags.VisitAll(func(f *pflag.Flag) {
		key := regexp.MustCompile("-.").ReplaceAllStringFunc(f.Name, func(s string) string { return strings.ToUpper(s[1:]) })
		if takes(key + ": ~") {
			wantTop = append(wantTop, key)
		}
		if takes("pools: [{name: a, selector: b, " + key + ": ~}]") {
			wantPool = append(wantPool, key)
		}
	})
	assert.Equal(t, "keys of config", slices.Sorted(maps.Keys(top)), slices.Sorted(slices.Values(wantTop)))
	assert.Equal(t, "keys of a pool", slices.Sorted(maps.Keys(top["pools"].Items.Properties)), slices.Sorted(slices.Values(wantPool)))
}

func TestGOMEMLIMITIsThreeQuartersOfTheLimit(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]string{
		`resources: {limits: {memory: 64Mi}}`:      "50331648",
		`resources: {limits: {memory: 1.5Gi}}`:     "1207959552",
		`resources: {limits: {memory: 200M}}`:      "150000000",
		`resources: {limits: {memory: 400000000}}`: "300000000",
		`resources: {limits: ~}`:                   "",
		`resources: ~`:                             "",
		`extraEnv: {GOMEMLIMIT: 20MiB}`:            "20MiB",
	} {
		assert.Equal(t, values, controller(t, helm.Render(t, values)).Env["GOMEMLIMIT"], want)
	}
}

func TestProbesAndScrapesFollowTheMetricsAddress(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]int32{
		``: 9001,
		`extraEnv: {METRICS_LISTEN_ADDRESS: '":9101"'}`:  9101,
		`extraArgs: [--metrics-listen-address, ":9102"]`: 9102,
		`config: {metricsListenAddress: "0.0.0.0:9103"}`: 9103,
	} {
		m := helm.Render(t, values)
		pod := controllerPod(t, m)
		assert.Equal(t, values, pod.Spec.Containers[0].Ports[0].ContainerPort, want)
		assert.Contains(t, settings(t, controller(t, m)).MetricsAddress, ":"+pod.Annotations["prometheus.io/port"])
		assert.Equal(t, "served when not ready", helm.One[corev1.Service](t, m, "Service").Spec.PublishNotReadyAddresses, true)
	}
}

func TestEachWayToGiveGoogleCredentials(t *testing.T) {
	t.Parallel()
	encoded := base64.StdEncoding.EncodeToString([]byte(keyFile))
	for secret, want := range map[string]string{
		`{}`: "",
		`{googleServiceAccountKeyfileJson: '` + keyFile + `'}`:                             keyFile,
		`{googleServiceAccountKeyfileJson: ` + encoded + `, valuesAreBase64Encoded: true}`: keyFile,
		`{googleServiceAccountKeyfileJson: {type: external_account}}`:                      `{"type":"external_account"}`,
		`{existingSecret: mine}`:                                     "usual key",
		`{existingSecret: mine, existingSecretKey: other}`:           "other key",
		`{googleServiceAccountSecret: {name: mine, key: other}}`:     "other key",
		`{existingSecret: mine, workloadIdentityServiceAccount: sa}`: "",
	} {
		got := controller(t, helm.Render(t, "secret: "+secret)).Env["GOOGLE_APPLICATION_CREDENTIALS"]
		if got != "" {
			got = testenv.ReadFile(t, got)
		}
		assert.Equal(t, secret, got, want)
	}
}

func TestOnlyTheControllerHasCredentials(t *testing.T) {
	t.Parallel()
	for _, secret := range []string{"{existingSecret: mine}", "{workloadIdentityServiceAccount: a@example.com}"} {
		m := helm.Render(t, "{agent: {enabled: true}, serviceAccount: {annotations: {eks.amazonaws.com/role-arn: role}}, secret: "+secret+"}")
		for _, account := range helm.All[corev1.ServiceAccount](t, m, "ServiceAccount") {
			own := account.Name == controller(t, m).ServiceAccount
			assert.Equal(t, account.Name+" has IRSA", account.Annotations["eks.amazonaws.com/role-arn"] == "role", own)
			assert.Equal(t, account.Name+" has Workload Identity", account.Annotations["iam.gke.io/gcp-service-account"] == "a@example.com", own && strings.Contains(secret, "@"))
		}
		assert.Equal(t, "the agent's volumes", len(helm.One[appsv1.DaemonSet](t, m, "DaemonSet").Spec.Template.Spec.Volumes), 0)
	}
}

func TestTheWebhookIsOnlyEverInASecret(t *testing.T) {
	t.Parallel()
	text, err := helm.Template(t, `webhook: {url: "https://example.com/s3cret", headers: {Authorization: s3cret}, proxy: "http://u:s3cret@example.com"}`)
	assert.NoError(t, err)
	assert.Equal(t, "in plain text", strings.Contains(text, "s3cret"), false)
	assert.Equal(t, "proxy", settings(t, controller(t, helm.Parse(t, text))).Webhook.Proxy, "http://u:s3cret@example.com")
	assert.Equal(t, "from an existing Secret", settings(t, controller(t, helm.Render(t, `webhook: {existingSecret: mine}`))).Webhook.URL, "https://example.com/mine")
}

func TestAChangedConfigMapOrSecretRestartsThePod(t *testing.T) {
	t.Parallel()
	for _, values := range []string{`config: {maxAge: Nd}`, `webhook: {url: "https://example.com/N"}`, `secret: {googleServiceAccountKeyfileJson: {type: tN}}`} {
		annotations := func(n string) map[string]string {
			return controllerPod(t, helm.Render(t, strings.ReplaceAll(values, "N", n))).Annotations
		}
		assert.Equal(t, values+": same pod", maps.Equal(annotations("1"), annotations("2")), false)
	}
}
