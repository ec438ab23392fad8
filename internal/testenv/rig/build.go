package rig

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"node-recycler/internal/testenv"
)

// Binary returns the path of node-recycler, built once for all tests, with the
// race detector if they have it. NODE_RECYCLER_BINARY names one to use instead.
func Binary(t testing.TB) string {
	t.Helper()
	return testenv.Must(build())(t)
}

var buildDir string

var build = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("NODE_RECYCLER_BINARY"); path != "" {
		_, err := os.Stat(path)
		return path, err
	}
	root, err := testenv.ModuleRoot()
	if err != nil {
		return "", err
	}
	if err := dependOnSources(root); err != nil {
		return "", err
	}
	if buildDir, err = os.MkdirTemp("", "rig-"); err != nil {
		return "", err
	}
	path := filepath.Join(buildDir, "node-recycler")
	env := testenv.InheritedEnv()
	if !raced() {
		env = append(env, "CGO_ENABLED=0") // A release is built without cgo.
	}
	cmd := testenv.Command(env, "go", "build", fmt.Sprintf("-race=%t", raced()), "-ldflags=-w", "-o", path, ".")
	cmd.Dir = root
	if _, err := testenv.Output(cmd); err != nil {
		return "", fmt.Errorf("build the binary (tests cannot download modules, so run \"go mod download\" first): %w", err)
	}
	return path, nil
})

// dependOnSources makes "go test" notice the files that only child processes read.
// Otherwise it would reuse a cached result after they have changed.
func dependOnSources(root string) error {
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && strings.HasPrefix(entry.Name(), "."):
			return fs.SkipDir
		}
		_, _ = os.Stat(path)
		return nil
	})
}

func raced() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}
