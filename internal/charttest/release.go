package charttest

import (
	"bytes"
	"context"
	"path/filepath"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

const releaseName = "node-recycler"

// Release is the chart, installed in a test's control plane.
type Release struct {
	Namespace string
	// Notes is what Helm printed.
	Notes string

	kubeconfig string
	admin      kubernetes.Interface
	manifest   manifest
}

// Install runs "helm upgrade --install node-recycler" with values, which are
// YAML, as the administrator that kubeconfig names. A namespace that does not
// exist is made, and enforces the restricted Pod Security level.
//
// A controller manager, if one runs, makes the Deployment's pods. Set
// "replicaCount: 0" to keep them off a test's nodes.
func Install(t testing.TB, kubeconfig, namespace, values string) *Release {
	t.Helper()
	r := &Release{Namespace: namespace, kubeconfig: kubeconfig, admin: clientFor(t, kubeconfig)}
	restricted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	if _, err := r.admin.CoreV1().Namespaces().Create(t.Context(), restricted, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		must(t, err)
	}
	r.Notes = r.helm(t, "upgrade", "--install", releaseName, chartDir(t), "--values", writeFile(t, "values.yaml", values))
	r.manifest = parseManifest(t, r.helm(t, "get", "manifest", releaseName))
	return r
}

// Controller returns the process of a pod of the Deployment. Its metrics
// address is still the chart's: a test has to move that to loopback.
func (r *Release) Controller(t testing.TB, podName string) Process {
	t.Helper()
	d := one[appsv1.Deployment](t, r.manifest, "Deployment")
	return r.process(t, podOf(d.Spec.Template, d.Namespace, podName), nil)
}

// Agent returns the process of the DaemonSet's pod on a Node, which must exist.
// The token is bound to the Node: it names the node as a pod's would, and there
// is no pod for a drain to find.
func (r *Release) Agent(t testing.TB, nodeName string) Process {
	t.Helper()
	d := one[appsv1.DaemonSet](t, r.manifest, "DaemonSet")
	pod := podOf(d.Spec.Template, d.Namespace, d.Name+"-"+nodeName)
	pod.Spec.NodeName = nodeName
	return r.process(t, pod, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: nodeName})
}

// Uninstall runs "helm uninstall". It calls run for each hook's Job while Helm
// waits for that Job, and then reports the Job complete, in place of the
// Job controller, which testenv does not run.
func (r *Release) Uninstall(t testing.TB, run func(Process)) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cmd := helmCommand(ctx, t, r.kubeconfig, "uninstall", releaseName, "--namespace", r.Namespace)
	var output bytes.Buffer
	cmd.Stdout, cmd.Stderr = &output, &output
	must(t, cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()

	for {
		select {
		case err := <-ended:
			if err != nil {
				t.Fatalf("helm uninstall: %v: %s", err, &output)
			}
			return
		case <-time.After(50 * time.Millisecond):
		}
		jobs, err := r.admin.BatchV1().Jobs(r.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=cleanup"})
		must(t, err)
		for _, job := range jobs.Items {
			if job.Status.CompletionTime == nil {
				run(r.process(t, podOf(job.Spec.Template, job.Namespace, job.Name+"-0"), nil))
				r.complete(t, &job)
			}
		}
	}
}

func (r *Release) complete(t testing.TB, job *batchv1.Job) {
	t.Helper()
	now := metav1.Now().UTC().Format(time.RFC3339)
	status := `{"status":{"succeeded":1,"active":0,"ready":0,"startTime":"` + now + `","completionTime":"` + now + `",
		"conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}}`
	_, err := r.admin.BatchV1().Jobs(job.Namespace).Patch(t.Context(), job.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	must(t, err)
}

func (r *Release) helm(t testing.TB, args ...string) string {
	t.Helper()
	out, err := helm(t, r.kubeconfig, append(args, "--namespace", r.Namespace)...)
	must(t, err)
	return out
}

func podOf(template corev1.PodTemplateSpec, namespace, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = namespace, name
	return pod
}

func (r *Release) process(t testing.TB, pod *corev1.Pod, bound *authenticationv1.BoundObjectReference) Process {
	t.Helper()
	core := r.admin.CoreV1()
	p := newProcess(t, pod, func(kind, name string) map[string][]byte {
		if kind == "ConfigMap" {
			configMap, err := core.ConfigMaps(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
			must(t, err)
			return asBytes(configMap.Data)
		}
		secret, err := core.Secrets(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		must(t, err)
		return secret.Data
	})
	p.Env["KUBECONFIG"] = r.signIn(t, p.Namespace, p.ServiceAccount, bound)
	return p
}

func asBytes(data map[string]string) map[string][]byte {
	converted := map[string][]byte{}
	for key, value := range data {
		converted[key] = []byte(value)
	}
	return converted
}

// signIn writes a kubeconfig that has a token of the ServiceAccount.
func (r *Release) signIn(t testing.TB, namespace, account string, bound *authenticationv1.BoundObjectReference) string {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	issued, err := r.admin.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account, request, metav1.CreateOptions{})
	must(t, err)

	config, err := clientcmd.LoadFromFile(r.kubeconfig)
	must(t, err)
	must(t, clientcmd.ResolveLocalPaths(config))
	current := config.Contexts[config.CurrentContext]
	current.Namespace, current.AuthInfo = namespace, account
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{account: {Token: issued.Status.Token}}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	must(t, clientcmd.WriteToFile(*config, path))
	return path
}

func clientFor(t testing.TB, kubeconfig string) kubernetes.Interface {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	must(t, err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	must(t, err)
	return client
}
