package chart

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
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

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
	"node-recycler/kube"
)

var dryRun = []string{metav1.DryRunAll}

// TestInACluster shares one control plane. Each part has a namespace of its own.
func TestInACluster(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "helm")
	kubeconfig := testenv.Start(t, testenv.Options{}).Kubeconfig
	for name, test := range map[string]func(*testing.T, string){
		"pods pass the restricted level":               testRestricted,
		"an agent is confined to its own notices":      testAgentConfinement,
		"the controller can create only placeholders":  testPlaceholderPolicy,
		"a patch can only detach or reattach a pod":    testStartFirstPolicy,
		"an upgrade can take the values file of 0.1.0": testUpgradeWithTheSameFile,
		"no right is granted if its policy is refused": testRefusedPolicy,
		"the notes warn of values that are ignored":    testNotesOfIgnoredValues,
		"the notes warn about placeholders":            testNotesOfPlaceholders,
		"an uninstall cleans up around the agents":     testUninstall,
		"an upgrade takes over estafette's Deployment": testUpgradeFromEstafette,
	} {
		t.Run(name, func(t *testing.T) { test(t, kubeconfig) })
	}
}

func connect(t *testing.T, p helm.Container) admin.Client {
	t.Helper()
	client, err := kube.Connect(kube.Options{Kubeconfig: p.Env["KUBECONFIG"], PodNamespace: p.Env["POD_NAMESPACE"]})
	assert.NoError(t, err)
	return admin.New(client)
}

func addNode(t *testing.T, admin kubernetes.Interface, name string, annotations map[string]string) {
	t.Helper()
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: annotations}}
	_, err := admin.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	assert.NoError(t, err)
}

func patchNode(t *testing.T, client kubernetes.Interface, name, patch string, dryRun ...string) error {
	t.Helper()
	_, err := client.CoreV1().Nodes().Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
	return err
}

const reportNotice = `{"metadata":{"annotations":{"` + fleet.AgentNotices + `":"{}"}}}`

func testRestricted(t *testing.T, kubeconfig string) {
	r := helm.Install(t, kubeconfig, "strict", `
image: {repository: example.com/node-recycler}
whitelistHours: 22:00 - 02:00
config: {maxAge: 7d}
secret: {googleServiceAccountKeyfileJson: '`+keyFile+`'}
webhook: {url: "https://example.com/hook"}
dashboard: {enabled: true}
agent: {enabled: true}
`)
	assert.Equal(t, "the notes warn", strings.Contains(r.Notes, "WARNING"), false)
	assert.Contains(t, r.Notes, "kubectl -n strict exec deploy/node-recycler -- /node-recycler check")
	admit := func(template corev1.PodTemplateSpec) error {
		// A hook's own account exists only during an uninstall.
		template.Spec.ServiceAccountName = helm.ReleaseName
		_, err := r.Admin.CoreV1().Pods(r.Namespace).Create(t.Context(), helm.PodOf(template, r.Namespace, "pod"), metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	assert.NoError(t, admit(controllerPod(t, r.Manifest)))
	assert.NoError(t, admit(helm.One[batchv1.Job](t, r.Hooks(t), "Job").Spec.Template))
	// The agent cannot pass, which also shows that the level is enforced.
	if err := admit(helm.One[appsv1.DaemonSet](t, r.Manifest, "DaemonSet").Spec.Template); err == nil || !strings.Contains(err.Error(), "hostNetwork") {
		t.Errorf("the agent's pod: got %v, want a refusal of hostNetwork", err)
	}

	p := r.Controller(t, "pod-0")
	assert.Equal(t, "MAX_AGE", settings(t, p).Plan.Default.MaxAge, 7*24*time.Hour)
	assert.Equal(t, "key file", testenv.ReadFile(t, p.Env["GOOGLE_APPLICATION_CREDENTIALS"]), keyFile)
	for _, finding := range connect(t, p).CheckAccess(t.Context()) {
		assert.Equal(t, finding.Subject+": "+finding.Detail, finding.Verdict, fleet.OK)
	}
}

func testAgentConfinement(t *testing.T, kubeconfig string) {
	r := helm.Install(t, kubeconfig, "confined", "agent: {enabled: true, namespace: kube-system}")
	addNode(t, r.Admin, "own", map[string]string{fleet.StateAnnotation: "{}"})
	addNode(t, r.Admin, "bare", nil)
	template := helm.One[appsv1.DaemonSet](t, r.Manifest, "DaemonSet").Spec.Template
	template.Spec.NodeName = "own"
	pod, err := r.Admin.CoreV1().Pods("kube-system").Create(t.Context(), helm.PodOf(template, "kube-system", "agent"), metav1.CreateOptions{})
	assert.NoError(t, err)
	signIn := func(bound *authenticationv1.BoundObjectReference) kubernetes.Interface {
		return helm.ClientFor(t, r.KubeconfigFor(t, pod.Namespace, pod.Spec.ServiceAccountName, bound))
	}
	agent := signIn(&authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name})
	denied := func(err error) bool {
		return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "an agent may change only")
	}
	testenv.Eventually(t, "the admission policy to be in force", func() bool { return denied(patchNode(t, agent, "bare", reportNotice, dryRun...)) })

	for _, client := range []struct {
		kubernetes.Interface
		node string
	}{{agent, "own"}, {helm.ClientFor(t, r.Agent(t, "bare").Env["KUBECONFIG"]), "bare"}} {
		for _, value := range []string{`"first"`, `"second"`, "null"} {
			assert.NoError(t, patchNode(t, client, client.node, `{"metadata":{"annotations":{"`+fleet.AgentNotices+`":`+value+`}}}`))
		}
	}
	for _, patch := range []string{
		`{"spec":{"unschedulable":true}}`,
		`{"spec":{"taints":[{"key":"a","effect":"NoExecute"}]}}`,
		`{"spec":{"providerID":"gce://project/zone/other"}}`,
		`{"metadata":{"labels":{"cloud.google.com/gke-preemptible":"true"}}}`,
		`{"metadata":{"finalizers":["example.com/hold"]}}`,
		`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"gone","uid":"1"}]}}`,
		`{"metadata":{"annotations":{"` + fleet.StateAnnotation + `":"changed"}}}`,
		`{"metadata":{"annotations":{"` + fleet.StateAnnotation + `":null}}}`,
		`{"metadata":{"annotations":{"` + fleet.QueueNotices + `":""}}}`,
		`{"metadata":{"annotations":{"` + fleet.AgentNotices + `":"{}","` + fleet.RequestAnnotation + `":"now"}}}`,
	} {
		if err := patchNode(t, agent, "own", patch); !denied(err) {
			t.Errorf("%s: got %v, want a denial", patch, err)
		}
	}
	if err := patchNode(t, signIn(nil), "own", reportNotice); !denied(err) {
		t.Errorf("a token of no pod: got %v, want a denial", err)
	}
	assert.NoError(t, patchNode(t, helm.ClientFor(t, r.Controller(t, "pod-0").Env["KUBECONFIG"]), "own", `{"spec":{"unschedulable":true}}`))
}

func testUninstall(t *testing.T, kubeconfig string) {
	r := helm.Install(t, kubeconfig, "leaving", "agent: {enabled: true}")
	for _, phase := range []fleet.Phase{fleet.Draining, fleet.Detaching, fleet.Releasing, fleet.Waiting} {
		state, err := fleet.EncodeState(fleet.State{Retirement: &fleet.Retirement{Phase: phase, Started: time.Now()}, Owned: fleet.Owned{Cordon: true}})
		assert.NoError(t, err)
		addNode(t, r.Admin, string(phase), map[string]string{fleet.StateAnnotation: state})
		assert.NoError(t, patchNode(t, r.Admin, string(phase), `{"spec":{"unschedulable":true}}`))
	}
	agent := helm.ClientFor(t, r.Agent(t, "waiting").Env["KUBECONFIG"])

	var ran []string
	r.Uninstall(t, func(p helm.Container) {
		ran = append(ran, strings.Join(p.Args, " "))
		in, err := connect(t, p).Find(t.Context(), &config.Config{PodNamespace: p.Namespace}, func(*config.Config) kube.Reader { return kube.Reader{} })
		assert.NoError(t, err)
		assert.Equal(t, "a controller that never ran is found", in.NotFound == nil, false)
		testenv.Must(in.CleanupAfterUninstall(t.Context(), p.Args[2]))(t)
		assert.Equal(t, "an agent can write", patchNode(t, agent, "waiting", reportNotice) == nil, false)
	})

	assert.Equal(t, "Jobs", ran, []string{"cleanup --after-uninstall node-recycler"})
	for _, name := range []string{"draining", "detaching", "releasing", "waiting"} {
		node, err := r.Admin.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
		assert.NoError(t, err)
		assert.Equal(t, name+" is cordoned", node.Spec.Unschedulable, false)
		assert.Equal(t, name+"'s annotations", slices.Collect(maps.Keys(node.Annotations)), nil)
	}
	bindings, err := r.Admin.RbacV1().ClusterRoleBindings().List(t.Context(), metav1.ListOptions{})
	assert.NoError(t, err)
	for _, binding := range bindings.Items {
		assert.Equal(t, binding.Name+" is left over", strings.HasSuffix(binding.Name, ".leaving"), false)
	}
}

func testUpgradeFromEstafette(t *testing.T, kubeconfig string) {
	const old = "estafette-gke-preemptible-killer"
	chart := filepath.Dir(testenv.WriteFile(t, "Chart.yaml", "{apiVersion: v2, version: 1.0.0, name: "+old+"}"))
	assert.NoError(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	assert.NoError(t, os.WriteFile(filepath.Join(chart, "templates", "deployment.yaml"), []byte(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: `+old+`}
spec:
  strategy: {type: Recreate}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: `+old+`, app.kubernetes.io/instance: `+helm.ReleaseName+`}
  template:
    metadata: {labels: *labels}
    spec:
      containers: [{name: `+old+`, image: old}]
`), 0o600))
	_, err := helm.Run(t, kubeconfig, "install", helm.ReleaseName, chart, "--namespace", "estafette", "--create-namespace")
	assert.NoError(t, err)

	r := helm.Install(t, kubeconfig, "estafette", strings.NewReplacer(
		"estafette/"+old, "node-recycler", `fullnameOverride: ""`, "fullnameOverride: "+old,
	).Replace(testenv.ReadFile(t, "testdata/estafette-values.yaml")))
	assert.Contains(t, r.Notes, "memory limit of 50Mi", "CPU limit of 25m", "on preemptible nodes", "is a local name")

	deployment, err := r.Admin.AppsV1().Deployments("estafette").Get(t.Context(), old, metav1.GetOptions{})
	assert.NoError(t, err)
	pod := deployment.Spec.Template.Spec
	assert.Equal(t, "containers", len(pod.Containers), 1)
	assert.Equal(t, "container and account", []string{pod.Containers[0].Name, pod.ServiceAccountName}, []string{"controller", old})
	assert.Equal(t, "the Service's selector", helm.One[corev1.Service](t, r.Manifest, "Service").Spec.Selector, deployment.Spec.Selector.MatchLabels)
}
