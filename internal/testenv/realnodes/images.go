//go:build linux

package realnodes

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// Repository is the name of node-recycler's image. No registry serves it: each node loads it when it starts.
const Repository = "registry.test/node-recycler"

const appImage = "registry.test/app:1"

// buildPrograms builds node-recycler, as a release is built, and the application.
// It sets programsVariable to their directory, in which they stay so that the next run need not link them again.
var buildPrograms = sync.OnceValue(func() error {
	if os.Getenv(programsVariable) != "" {
		return nil
	}
	root, err := testenv.ModuleRoot()
	if err != nil {
		return err
	}
	if strings.HasPrefix(root, "/var/lib/") || strings.HasPrefix(root, "/run/") {
		return fmt.Errorf("real nodes have their own /var/lib and /run, so they cannot see %s; move the checkout", root)
	}
	dir := filepath.Join(root, ".tools", "realnodes")
	cmd := testenv.Command(append(testenv.InheritedEnv(), "CGO_ENABLED=0"),
		"go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir+"/", ".", "./internal/testenv/realnodes/app")
	cmd.Dir = root
	if _, err := testenv.Output(cmd); err != nil {
		return err
	}
	return os.Setenv(programsVariable, dir)
})

func builtProgram(name string) string { return filepath.Join(os.Getenv(programsVariable), name) }

// AddImage makes an image of node-recycler with this binary, for the nodes that start afterwards.
// It is what the Dockerfile makes, except that its CA bundle and its variables point at the stand-ins.
func (c *Cluster) AddImage(tag, binary string) {
	c.T.Helper()
	env := append(testenv.LoopbackEnv(), "NO_PROXY="+testenv.ClusterNetwork, "GCE_METADATA_HOST="+c.metadataHost, "GCP_ENDPOINT="+c.computeURL)
	c.addImage(Repository+":"+tag, env, binary, "node-recycler", file{"etc/ssl/certs/ca-certificates.crt", c.computeCertificate})
}

type file struct {
	name    string
	content []byte
}

// addImage writes an archive in the format of "docker save", with one layer.
func (c *Cluster) addImage(name string, env []string, binary, entrypoint string, others ...file) {
	t := c.T
	t.Helper()
	layer := testenv.Must(archive(append(others, file{entrypoint, testenv.Must(os.ReadFile(binary))(t)})...))(t)

	type runConfig struct {
		User            string
		Env, Entrypoint []string
	}
	type rootFS struct {
		Type    string   `json:"type"`
		DiffIDs []string `json:"diff_ids"`
	}
	config := struct {
		Architecture string    `json:"architecture"`
		OS           string    `json:"os"`
		Config       runConfig `json:"config"`
		RootFS       rootFS    `json:"rootfs"`
	}{runtime.GOARCH, "linux", runConfig{"65532:65532", env, []string{"/" + entrypoint}}, rootFS{"layers", []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}}}
	manifest := []struct {
		Config           string
		RepoTags, Layers []string
	}{{"config.json", []string{name}, []string{"layer.tar"}}}

	image := testenv.Must(archive(
		file{"layer.tar", layer},
		file{"config.json", testenv.Must(json.Marshal(config))(t)},
		file{"manifest.json", testenv.Must(json.Marshal(manifest))(t)},
	))(t)
	c.mu.Lock()
	defer c.mu.Unlock()
	path := filepath.Join(clusterDir, fmt.Sprintf("image-%d.tar", len(c.images)))
	assert.NoError(t, os.WriteFile(path, image, 0o644))
	c.images = append(c.images, path)
}

func archive(files ...file) ([]byte, error) {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		if err := w.WriteHeader(&tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.content))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(f.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}
