package chart

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

func testNotesOfIgnoredValues(t *testing.T, kubeconfig string) {
	r := helm.Install(t, kubeconfig, "twice", `
drainTimeout: 2m
interval: 5m
logFormat: json
extraEnv: {MIN_AGE: 1h}
extraArgs: [-f, "a: b"]
config: {drainTimeout: 9m, interval: 5m, logFormat: text, minAge: 2h, filters: "c: d", maxAge: 7d, pools: [{name: a, selector: a, drainTimeout: 3m}]}
`)
	assert.SameElements(t, "warnings in the notes", regexp.MustCompile(`\S+ is ignored, because .* too`).FindAllString(r.Notes, -1),
		"config.drainTimeout is ignored, because drainTimeout is set too",
		"config.minAge is ignored, because extraEnv or extraArgs sets it too",
		"config.filters is ignored, because extraEnv or extraArgs sets it too",
		"logFormat is ignored, because config.logFormat is set too")
	logged := load(t, r.Controller(t, "pod-0")).Warnings
	assert.Equal(t, "warnings that the controller logs", len(logged), 3)
	assert.Contains(t, strings.Join(logged, "\n"), "drainTimeout (", "the variable DRAIN_TIMEOUT is set too", "MIN_AGE", "--filters")
}

func TestTheChartCanBeASubchart(t *testing.T) {
	t.Parallel()
	parent := filepath.Dir(testenv.WriteFile(t, "Chart.yaml",
		"{apiVersion: v2, name: platform, version: 1.0.0, dependencies: [{name: node-recycler, version: '*', condition: node-recycler.enabled}]}"))
	assert.NoError(t, os.CopyFS(filepath.Join(parent, "charts", "node-recycler"), os.DirFS(helm.ChartDir(t))))
	render := func(enabled string) helm.Manifest {
		return helm.Parse(t, testenv.Must(helm.Run(t, os.DevNull, "template", parent, "--set", "global.team=a,node-recycler.enabled="+enabled))(t))
	}
	assert.Equal(t, "Services when it is enabled", len(helm.All[corev1.Service](t, render("true"), "Service")), 1)
	assert.Equal(t, "objects when it is not", len(render("false")), 0)
}

func TestCheckReadsTheValuesAsTheChartDoes(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		releasedValues,
		strings.Replace(testenv.ReadFile(t, "testdata/estafette-values.yaml"), "estafette/estafette-gke-preemptible-killer", "a", 1),
		`{secret: {googleServiceAccountKeyfileJson: eyJ0eXBlIjogImEifQ==, valuesAreBase64Encoded: true}, config: {pools: [{name: a, selector: b, makeRoom: true}]}}`,
		`{priorityClass: {create: false}, extraArgs: [--make-room=false]}`,
		`{blacklistHours: Sat, avoidHours: 2026-12-25, interval: 010, logFormat: text, queueURL: "https://sqs.eu-west-1.amazonaws.com/1/q", dryRun: true,
		  webhook: {url: "https://example.com", headers: {A: 1}, proxy: "http://example.com", template: x}, config: "MIN_GAP: 1h"}`,
		`{drainTimeout: 1m, extraEnv: {DRAIN_TIMEOUT: 2m, MIN_AGE: 1h}, extraArgs: [--min-age, 7200], config: {drainTimeout: 3m, repair: on}}`,
	} {
		checked := testenv.Must(config.LoadChartValues("values.yaml", strings.NewReader(values), ""))(t)
		deployed := load(t, controller(t, helm.Render(t, values, "--namespace", "node-recycler")))
		assert.Equal(t, "settings", checked.Publish(), deployed.Publish())
		assert.Equal(t, "webhook", checked.Webhook, deployed.Webhook)
		assert.Equal(t, "log format", checked.LogFormat, deployed.LogFormat)
		assert.Equal(t, "dry run", checked.DryRun, deployed.DryRun)
	}
}

// Helm gives null a meaning of its own, which depends on the defaults.
func TestCheckAndHelmAgreeOnNull(t *testing.T) {
	t.Parallel()
	for _, values := range []string{
		`{config: ~, logFormat: ~, resources: ~, extraEnv: ~, extraArgs: ~, enabled: ~}`,
		`{config: {startFirst: ~}, extraEnv: {A: ~}, placeholders: {priorityClass: {create: ~}}, image: {pullPolicy: ~}}`,
		`placeholders: ~`, `placeholders: {admissionPolicy: ~}`, `placeholders: {priorityClass: ~}`,
		`agent: {port: ~}`, `image: {repository: ~}`, `priorityClass: {create: ~}`, `global: ~`,
		`unknown: ~`, `agent: {unknown: ~}`, `config: {unknown: ~}`, `extraEnv: {POD_NAME: ~}`, `node-recycler: ~`,
	} {
		_, helmErr := helm.Template(t, values)
		_, checkErr := config.LoadChartValues("values.yaml", strings.NewReader(values), "")
		if (helmErr == nil) != (checkErr == nil) {
			t.Errorf("%s: Helm says %v, and check says %v", values, helmErr, checkErr)
		}
	}
}

func TestOnlyTheTemplateThatCheckRunsRefusesValues(t *testing.T) {
	t.Parallel()
	var refusing []string
	for _, file := range testenv.Must(filepath.Glob(filepath.Join(helm.ChartDir(t), "templates", "*")))(t) {
		if regexp.MustCompile(`({{-?|[(|])\s*(fail|required)\b`).MatchString(testenv.ReadFile(t, file)) {
			refusing = append(refusing, filepath.Base(file))
		}
	}
	assert.Equal(t, "templates that refuse values", refusing, []string{"_checks.tpl"})
}

func TestOnlyAControllerThatActsHoldsUpTheCleanupOfAnotherRelease(t *testing.T) {
	t.Parallel()
	for values, want := range map[string]bool{
		"": true, "dryRun: true": false, "nameOverride: other": true, "extraLabels: {app.kubernetes.io/component: other}": true,
	} {
		d := helm.One[appsv1.Deployment](t, helm.Render(t, values), "Deployment")
		assert.Equal(t, values+": it acts", admin.IsActingController(d.Spec.Template.Labels, d.Spec.Template.Spec), want)
	}
}
