package helm

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/testenv/assert"
)

// Container is what a kubelet would start for one of the chart's pods.
type Container struct {
	Args []string
	// Env has references to fields and Secrets resolved, and paths into volumes
	// pointing at local copies. From a Release, it also has a KUBECONFIG that
	// signs in as the ServiceAccount.
	Env            map[string]string
	Namespace      string
	ServiceAccount string
}

// Environ returns Env in the form that os/exec takes.
func (c Container) Environ() []string {
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		environ = append(environ, name+"="+c.Env[name])
	}
	return environ
}

// contents returns the data of a Secret or a ConfigMap, or nil if there is none.
type contents func(kind, name string) map[string][]byte

func newContainer(t testing.TB, pod *corev1.Pod, read contents) Container {
	t.Helper()
	container := pod.Spec.Containers[0]
	c := Container{Args: container.Args, Env: map[string]string{}, Namespace: pod.Namespace, ServiceAccount: pod.Spec.ServiceAccountName}
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}
	files := mount(t, pod, read)

	for _, v := range container.Env {
		if _, twice := c.Env[v.Name]; twice {
			t.Fatalf("the variable %s is set twice", v.Name)
		}
		switch from := v.ValueFrom; {
		case from == nil && files[v.Value] != "":
			c.Env[v.Name] = files[v.Value]
		case from == nil:
			c.Env[v.Name] = expand(v.Value, c.Env)
		case from.FieldRef != nil:
			c.Env[v.Name] = fields[from.FieldRef.FieldPath]
		default:
			ref := from.SecretKeyRef
			if value, ok := read("Secret", ref.Name)[ref.Key]; ok {
				c.Env[v.Name] = string(value)
			} else if ref.Optional == nil || !*ref.Optional {
				t.Fatalf("%s needs the key %s of the Secret %s", v.Name, ref.Key, ref.Name)
			}
		}
	}
	return c
}

// expand reads $$ and $(NAME) as the kubelet does.
func expand(value string, earlier map[string]string) string {
	pairs := []string{"$$", "$"}
	for name, text := range earlier {
		pairs = append(pairs, "$("+name+")", text)
	}
	return strings.NewReplacer(pairs...).Replace(value)
}

// mount returns the local copy of each mounted file, by its path in the container.
func mount(t testing.TB, pod *corev1.Pod, read contents) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i < 0 {
			t.Fatalf("there is no volume %s to mount", m.Name)
		}
		data := map[string][]byte{}
		if v := pod.Spec.Volumes[i]; v.ConfigMap != nil {
			data = read("ConfigMap", v.ConfigMap.Name)
		} else {
			for _, item := range v.Secret.Items {
				data[item.Path] = read("Secret", v.Secret.SecretName)[item.Key]
			}
		}
		dir := t.TempDir()
		for name, content := range data {
			if content == nil {
				t.Fatalf("the volume %s has nothing for %s", m.Name, name)
			}
			files[m.MountPath+"/"+name] = filepath.Join(dir, name)
			assert.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		}
	}
	return files
}

// Container returns the container of a pod in a cluster that has only the objects
// of the manifest and the given Secrets, by name.
func (m Manifest) Container(t testing.TB, pod corev1.PodTemplateSpec, secrets map[string]map[string]string) Container {
	t.Helper()
	stored := map[string]map[string][]byte{}
	for name, data := range secrets {
		stored["Secret/"+name] = asBytes(data)
	}
	for _, s := range All[corev1.Secret](t, m, "Secret") {
		stored["Secret/"+s.Name] = s.Data
	}
	for _, c := range All[corev1.ConfigMap](t, m, "ConfigMap") {
		stored["ConfigMap/"+c.Name] = asBytes(c.Data)
	}
	return newContainer(t, PodOf(pod, "ops", "pod-0"), func(kind, name string) map[string][]byte { return stored[kind+"/"+name] })
}
