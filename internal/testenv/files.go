package testenv

import (
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"node-recycler/internal/testenv/assert"
)

// WriteFile writes a file into a new temporary directory, and returns its path.
// It does not use t.TempDir, because that path contains the name of the test,
// and Helm splits a path at commas.
func WriteFile(t testing.TB, name, content string) string {
	t.Helper()
	dir := Must(os.MkdirTemp("", "testenv-"))(t)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	path := filepath.Join(dir, name)
	assert.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ReadFile returns the content of a file, or ends the test.
func ReadFile(t testing.TB, path string) string {
	t.Helper()
	return string(Must(os.ReadFile(path))(t))
}

// ModuleRoot returns the directory that contains go.mod.
var ModuleRoot = sync.OnceValues(func() (string, error) {
	out, err := Output(Command(InheritedEnv(), "go", "env", "GOMOD"))
	return filepath.Dir(strings.TrimSpace(out)), err
})
