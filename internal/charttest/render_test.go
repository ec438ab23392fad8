package charttest

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/config"
)

const keyFile = `{"type": "service_account", "client_email": "a@example.com"}`

func template(t *testing.T, values string, args ...string) (string, error) {
	t.Helper()
	return helm(t, os.DevNull, append([]string{"template", releaseName, chartDir(t), "-n", "ops", "-f", writeFile(t, "values.yaml", values)}, args...)...)
}

func render(t *testing.T, values string, args ...string) manifest {
	t.Helper()
	text, err := template(t, values, args...)
	must(t, err)
	return parseManifest(t, text)
}

// process starts a pod in a cluster that has only the manifest, and the Secret "mine".
func (m manifest) process(t *testing.T, pod corev1.PodTemplateSpec) Process {
	t.Helper()
	stored := map[string]map[string][]byte{
		"Secret/mine": asBytes(map[string]string{"service-account-key.json": "usual key", "other": "other key", "url": "https://example.com/mine"}),
	}
	for _, s := range all[corev1.Secret](t, m, "Secret") {
		stored["Secret/"+s.Name] = s.Data
	}
	for _, c := range all[corev1.ConfigMap](t, m, "ConfigMap") {
		stored["ConfigMap/"+c.Name] = asBytes(c.Data)
	}
	return newProcess(t, podOf(pod, "ops", "pod-0"), func(kind, name string) map[string][]byte { return stored[kind+"/"+name] })
}

func (m manifest) controllerPod(t *testing.T) corev1.PodTemplateSpec {
	t.Helper()
	return one[appsv1.Deployment](t, m, "Deployment").Spec.Template
}

func (m manifest) controller(t *testing.T) Process {
	t.Helper()
	return m.process(t, m.controllerPod(t))
}

// settings reads a process's arguments, variables and file as the program does.
func settings(t *testing.T, p Process) *config.Config {
	t.Helper()
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.AddFlags(flags)
	must(t, flags.Parse(p.Args[1:]))
	c, err := config.Load(flags, func(name string) string { return p.Env[name] })
	must(t, err)
	equal(t, "warnings about the settings", len(c.Warnings), 0)
	return c
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t *testing.T, text string, pieces ...string) {
	t.Helper()
	if i := slices.IndexFunc(pieces, func(piece string) bool { return !strings.Contains(text, piece) }); i >= 0 {
		t.Errorf("%q is missing from:\n%s", pieces[i], text)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}
