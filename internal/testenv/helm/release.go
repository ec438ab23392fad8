package helm

import (
	"path/filepath"
	"strings"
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

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// ReleaseName is the name of every release that a test installs.
const ReleaseName = "node-recycler"

// Release is the chart, installed in a test's control plane.
type Release struct {
	// HasJobController tells Uninstall that the cluster has one, which then writes the status of a Job.
	HasJobController bool

	Namespace string
	// Notes is what Helm printed.
	Notes    string
	Manifest Manifest
	// Admin is the client of the administrator who installed the release.
	Admin kubernetes.Interface

	kubeconfig string
}

// Install runs "helm upgrade --install node-recycler" with values, which are
// YAML, as the administrator that kubeconfig names. A namespace that does not
// exist is made, and enforces the restricted Pod Security level.
//
// A controller manager, if one runs, makes the Deployment's pods. Set
// "replicaCount: 0" to keep them off a test's nodes.
func Install(t testing.TB, kubeconfig, namespace, values string) *Release {
	t.Helper()
	return InstallChart(t, kubeconfig, namespace, ChartDir(t), values)
}

// InstallChart is Install for another version of the chart.
func InstallChart(t testing.TB, kubeconfig, namespace, chart, values string) *Release {
	t.Helper()
	r := &Release{Namespace: namespace, kubeconfig: kubeconfig, Admin: ClientFor(t, kubeconfig)}
	restricted := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: namespace, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"},
	}}
	if _, err := r.Admin.CoreV1().Namespaces().Create(t.Context(), restricted, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		assert.NoError(t, err)
	}
	r.Upgrade(t, chart, "--install", "--values", testenv.WriteFile(t, "values.yaml", values))
	return r
}

// Apply pipes "helm template", with these arguments, into "kubectl apply". The namespace must
// exist. The Manifest has the hooks too, and Helm does not know the release.
func Apply(t testing.TB, kubeconfig, namespace, values string, args ...string) *Release {
	t.Helper()
	testenv.Need(t, "kubectl")
	r := &Release{Namespace: namespace, kubeconfig: kubeconfig, Admin: ClientFor(t, kubeconfig)}
	rendered := r.Helm(t, append([]string{"template", ReleaseName, ChartDir(t), "--values", testenv.WriteFile(t, "values.yaml", values)}, args...)...)
	apply := testenv.Command([]string{"HOME=" + t.TempDir(), "KUBECONFIG=" + kubeconfig}, "kubectl", "apply", "-f", "-")
	apply.Stdin = strings.NewReader(rendered)
	testenv.Must(testenv.Output(apply))(t)
	r.Manifest = Parse(t, rendered)
	return r
}

// CleanupJob returns the container of the Job that Apply has created.
func (r *Release) CleanupJob(t testing.TB) Container {
	t.Helper()
	job := One[batchv1.Job](t, r.Manifest, "Job")
	return r.container(t, PodOf(job.Spec.Template, job.Namespace, job.Name+"-0"), nil)
}

// Upgrade runs "helm upgrade" with these arguments, and updates Notes and Manifest.
func (r *Release) Upgrade(t testing.TB, chart string, args ...string) {
	t.Helper()
	r.Notes = r.Helm(t, append([]string{"upgrade", ReleaseName, chart}, args...)...)
	r.Manifest = Parse(t, r.Helm(t, "get", "manifest", ReleaseName))
}

// Hooks returns the objects that an uninstall would create.
func (r *Release) Hooks(t testing.TB) Manifest {
	t.Helper()
	return Parse(t, r.Helm(t, "get", "hooks", ReleaseName))
}

// Controller returns the container of a pod of the Deployment. Its metrics
// address is still the chart's: a test has to move that to loopback.
func (r *Release) Controller(t testing.TB, podName string) Container {
	t.Helper()
	d := One[appsv1.Deployment](t, r.Manifest, "Deployment")
	return r.container(t, PodOf(d.Spec.Template, d.Namespace, podName), nil)
}

// Agent returns the container of the DaemonSet's pod on a Node, which must exist.
// The token is bound to the Node: it names the node as a pod's would, and there
// is no pod for a drain to find.
func (r *Release) Agent(t testing.TB, nodeName string) Container {
	t.Helper()
	d := One[appsv1.DaemonSet](t, r.Manifest, "DaemonSet")
	pod := PodOf(d.Spec.Template, d.Namespace, d.Name+"-"+nodeName)
	pod.Spec.NodeName = nodeName
	return r.container(t, pod, &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Node", Name: nodeName})
}

// Uninstall runs "helm uninstall". It calls run for each hook's Job while Helm
// waits for that Job, and then reports the Job complete, in place of the
// Job controller, which testenv does not run.
func (r *Release) Uninstall(t testing.TB, run func(Container)) {
	t.Helper()
	uninstall := testenv.Launch(t, command(t, r.kubeconfig, "uninstall", ReleaseName, "--namespace", r.Namespace))
	ran := map[types.UID]bool{}
	for ; uninstall.Running(); time.Sleep(50 * time.Millisecond) {
		jobs, err := r.Admin.BatchV1().Jobs(r.Namespace).List(t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/component=cleanup"})
		assert.NoError(t, err)
		for _, job := range jobs.Items {
			if !ran[job.UID] {
				ran[job.UID] = true
				run(r.container(t, PodOf(job.Spec.Template, job.Namespace, job.Name+"-0"), nil))
				r.complete(t, &job)
			}
		}
	}
	assert.NoError(t, uninstall.Err())
}

func (r *Release) complete(t testing.TB, job *batchv1.Job) {
	t.Helper()
	if r.HasJobController {
		r.completePodOf(t, job)
		return
	}
	now := metav1.Now().UTC().Format(time.RFC3339)
	status := `{"status":{"succeeded":1,"active":0,"ready":0,"startTime":"` + now + `","completionTime":"` + now + `",
		"conditions":[{"type":"SuccessCriteriaMet","status":"True"},{"type":"Complete","status":"True"}]}}`
	_, err := r.Admin.BatchV1().Jobs(job.Namespace).Patch(t.Context(), job.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status")
	assert.NoError(t, err)
}

func (r *Release) completePodOf(t testing.TB, job *batchv1.Job) {
	t.Helper()
	api := r.Admin.CoreV1().Pods(job.Namespace)
	var pods []corev1.Pod
	testenv.Eventually(t, "the pod of the Job "+job.Name, func() bool {
		pods = testenv.Must(api.List(t.Context(), metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(job.Spec.Selector)}))(t).Items
		return len(pods) > 0
	})
	testenv.Must(api.Patch(t.Context(), pods[0].Name, types.MergePatchType, []byte(`{"status":{"phase":"Succeeded"}}`), metav1.PatchOptions{}, "status"))(t)
}

// Helm runs Helm in the namespace of the release, or ends the test.
func (r *Release) Helm(t testing.TB, args ...string) string {
	t.Helper()
	out, err := Run(t, r.kubeconfig, append(args, "--namespace", r.Namespace)...)
	assert.NoError(t, err)
	return out
}

// PodOf builds a pod from a template.
func PodOf(template corev1.PodTemplateSpec, namespace, name string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = namespace, name
	return pod
}

func (r *Release) container(t testing.TB, pod *corev1.Pod, bound *authenticationv1.BoundObjectReference) Container {
	t.Helper()
	core := r.Admin.CoreV1()
	c := newContainer(t, pod, func(kind, name string) map[string][]byte {
		if kind == "ConfigMap" {
			configMap, err := core.ConfigMaps(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
			assert.NoError(t, err)
			return asBytes(configMap.Data)
		}
		secret, err := core.Secrets(pod.Namespace).Get(t.Context(), name, metav1.GetOptions{})
		assert.NoError(t, err)
		return secret.Data
	})
	c.Env["KUBECONFIG"] = r.KubeconfigFor(t, c.Namespace, c.ServiceAccount, bound)
	return c
}

func asBytes(data map[string]string) map[string][]byte {
	converted := map[string][]byte{}
	for key, value := range data {
		converted[key] = []byte(value)
	}
	return converted
}

// KubeconfigFor writes a kubeconfig that has a token of the ServiceAccount.
func (r *Release) KubeconfigFor(t testing.TB, namespace, account string, bound *authenticationv1.BoundObjectReference) string {
	t.Helper()
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: bound}}
	issued, err := r.Admin.CoreV1().ServiceAccounts(namespace).CreateToken(t.Context(), account, request, metav1.CreateOptions{})
	assert.NoError(t, err)

	config, err := clientcmd.LoadFromFile(r.kubeconfig)
	assert.NoError(t, err)
	assert.NoError(t, clientcmd.ResolveLocalPaths(config))
	current := config.Contexts[config.CurrentContext]
	current.Namespace, current.AuthInfo = namespace, account
	config.AuthInfos = map[string]*clientcmdapi.AuthInfo{account: {Token: issued.Status.Token}}
	path := filepath.Join(t.TempDir(), "kubeconfig")
	assert.NoError(t, clientcmd.WriteToFile(*config, path))
	return path
}

// ClientFor returns a client without a rate limit.
func ClientFor(t testing.TB, kubeconfig string) kubernetes.Interface {
	t.Helper()
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	assert.NoError(t, err)
	config.QPS = -1
	client, err := kubernetes.NewForConfig(config)
	assert.NoError(t, err)
	return client
}
