package charttest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// Process is what a kubelet would start for one of the chart's pods.
type Process struct {
	Args []string
	// Env has references to fields and Secrets resolved, and paths into volumes
	// pointing at local copies. From a Release, it also has a KUBECONFIG that
	// signs in as the ServiceAccount.
	Env            map[string]string
	Namespace      string
	ServiceAccount string
}

// Environ returns Env in the form that os/exec takes.
func (p Process) Environ() []string {
	var environ []string
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		environ = append(environ, name+"="+p.Env[name])
	}
	return environ
}

// contents returns the data of a Secret or a ConfigMap, or nil if there is none.
type contents func(kind, name string) map[string][]byte

func newProcess(t testing.TB, pod *corev1.Pod, read contents) Process {
	t.Helper()
	container := pod.Spec.Containers[0]
	p := Process{Args: container.Args, Env: map[string]string{}, Namespace: pod.Namespace, ServiceAccount: pod.Spec.ServiceAccountName}
	fields := map[string]string{"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "spec.nodeName": pod.Spec.NodeName}
	files := mount(t, pod, read)

	for _, v := range container.Env {
		if _, twice := p.Env[v.Name]; twice {
			t.Fatalf("the variable %s is set twice", v.Name)
		}
		switch from := v.ValueFrom; {
		case from == nil && files[v.Value] != "":
			p.Env[v.Name] = files[v.Value]
		case from == nil:
			p.Env[v.Name] = expand(v.Value, p.Env)
		case from.FieldRef != nil:
			p.Env[v.Name] = fields[from.FieldRef.FieldPath]
		default:
			ref := from.SecretKeyRef
			if value, ok := read("Secret", ref.Name)[ref.Key]; ok {
				p.Env[v.Name] = string(value)
			} else if ref.Optional == nil || !*ref.Optional {
				t.Fatalf("%s needs the key %s of the Secret %s", v.Name, ref.Key, ref.Name)
			}
		}
	}
	return p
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
			must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		}
	}
	return files
}
