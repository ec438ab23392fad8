// Package helm runs Helm on the chart, and works out the arguments, variables and
// files that a kubelet would give the chart's containers. It starts neither a
// control plane nor the binary.
package helm

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// ChartDir returns the directory of the chart.
func ChartDir(t testing.TB) string {
	t.Helper()
	return filepath.Join(testenv.Must(testenv.ModuleRoot())(t), "chart")
}

// command builds a helm command that cannot see the user's own clusters and settings.
func command(t testing.TB, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	testenv.Need(t, "helm")
	return testenv.Command([]string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}, "helm", args...)
}

// Run runs Helm and returns its standard output. The error contains its standard error.
func Run(t testing.TB, kubeconfig string, args ...string) (string, error) {
	t.Helper()
	return testenv.Output(command(t, kubeconfig, args...))
}

// Template runs "helm template" for the namespace "ops". The values are YAML.
func Template(t testing.TB, values string, args ...string) (string, error) {
	t.Helper()
	return Run(t, os.DevNull, append([]string{"template", ReleaseName, ChartDir(t), "-n", "ops", "-f", testenv.WriteFile(t, "values.yaml", values)}, args...)...)
}

// Render returns the objects that Template prints, or ends the test.
func Render(t testing.TB, values string, args ...string) Manifest {
	t.Helper()
	return Parse(t, testenv.Must(Template(t, values, args...))(t))
}

// Manifest is the objects that Helm rendered.
type Manifest []unstructured.Unstructured

// Parse reads the YAML documents that Helm printed.
func Parse(t testing.TB, text string) Manifest {
	t.Helper()
	var m Manifest
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return m
		}
		assert.NoError(t, err)
		var object unstructured.Unstructured
		assert.NoError(t, yaml.UnmarshalStrict(document, &object.Object))
		if object.Object != nil {
			m = append(m, object)
		}
	}
}

// All returns the objects of a kind. A field that T lacks fails the test.
func All[T any](t testing.TB, m Manifest, kind string) []*T {
	t.Helper()
	var found []*T
	for _, object := range m {
		if object.GetKind() == kind {
			typed := new(T)
			assert.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true))
			found = append(found, typed)
		}
	}
	return found
}

// One returns the only object of a kind, or ends the test.
func One[T any](t testing.TB, m Manifest, kind string) *T {
	t.Helper()
	found := All[T](t, m, kind)
	if len(found) != 1 {
		t.Fatalf("the chart has %d objects of kind %s, want 1", len(found), kind)
	}
	return found[0]
}
