// Package charttest runs Helm on the chart, for the chart's own tests and for
// end-to-end tests that run the binary just as the chart's pods would. It starts
// no control plane and no binary.
package charttest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/testenv"
)

var findChart = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Join(filepath.Dir(strings.TrimSpace(string(out))), "chart"), err
})

func chartDir(t testing.TB) string {
	t.Helper()
	dir, err := findChart()
	must(t, err)
	return dir
}

// helmCommand is helm, kept away from the user's own clusters and settings.
func helmCommand(ctx context.Context, t testing.TB, kubeconfig string, args ...string) *exec.Cmd {
	t.Helper()
	testenv.Need(t, "helm")
	cmd := exec.CommandContext(ctx, "helm", args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}
	return cmd
}

// helm returns what Helm printed, with its complaints in the error.
func helm(t testing.TB, kubeconfig string, args ...string) (string, error) {
	t.Helper()
	cmd := helmCommand(t.Context(), t, kubeconfig, args...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("helm %s: %w: %s", args[0], err, &stderr)
	}
	return string(out), nil
}

// writeFile avoids t.TempDir, which is named after the test: Helm splits a path at commas.
func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "charttest")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, name)
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// manifest is the objects that Helm rendered.
type manifest []unstructured.Unstructured

func parseManifest(t testing.TB, text string) manifest {
	t.Helper()
	var m manifest
	documents := utilyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(text)))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return m
		}
		must(t, err)
		var object unstructured.Unstructured
		must(t, yaml.UnmarshalStrict(document, &object.Object))
		if object.Object != nil {
			m = append(m, object)
		}
	}
}

// all returns the objects of a kind. A field that T lacks fails the test.
func all[T any](t testing.TB, m manifest, kind string) []*T {
	t.Helper()
	var found []*T
	for _, object := range m {
		if object.GetKind() == kind {
			typed := new(T)
			must(t, runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, true))
			found = append(found, typed)
		}
	}
	return found
}

func one[T any](t testing.TB, m manifest, kind string) *T {
	t.Helper()
	found := all[T](t, m, kind)
	if len(found) != 1 {
		t.Fatalf("the chart has %d objects of kind %s, want 1", len(found), kind)
	}
	return found[0]
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
