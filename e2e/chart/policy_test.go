package chart

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
	"node-recycler/kube"
)

const placeholder = `{
	"metadata": {"name": "placeholder", "labels": {"node-recycler/placeholder": "true"}},
	"spec": {
		"automountServiceAccountToken": false,
		"securityContext": {"runAsNonRoot": true},
		"containers": [{"name": "c", "image": "node-recycler:0.1.0", "args": ["placeholder"], "securityContext": {"allowPrivilegeEscalation": false}}]
	}
}`

// podWith returns the placeholder, with a strategic merge patch applied.
func podWith(t *testing.T, patch string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{}
	assert.NoError(t, json.Unmarshal(testenv.Must(strategicpatch.StrategicMergePatch([]byte(placeholder), []byte(patch), pod))(t), pod))
	return pod
}

func deniedByPolicy(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), "denied request: node-recycler may ")
}

// addNamespace adds one that has no Pod Security level, as kube-system has none.
func addNamespace(t *testing.T, admin kubernetes.Interface, name string, accounts ...string) {
	t.Helper()
	testenv.Must(admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{}))(t)
	for _, account := range append(accounts, "default") {
		_, err := admin.CoreV1().ServiceAccounts(name).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: account}}, metav1.CreateOptions{})
		if !apierrors.IsAlreadyExists(err) {
			assert.NoError(t, err)
		}
	}
}

func testPlaceholderPolicy(t *testing.T, kubeconfig string) {
	addNamespace(t, helm.ClientFor(t, kubeconfig), "open", "other")
	r := helm.Install(t, kubeconfig, "open", "")
	p := r.Controller(t, "pod-0")
	controller := helm.ClientFor(t, p.Env["KUBECONFIG"])
	create := func(client kubernetes.Interface, patch string) error {
		pod := podWith(t, patch)
		pod.Spec.PriorityClassName = cmp.Or(pod.Spec.PriorityClassName, "node-recycler-placeholder.open")
		_, err := client.CoreV1().Pods(r.Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: dryRun})
		return err
	}
	const unlabelled = `{"metadata":{"labels":null}}`
	testenv.Eventually(t, "the admission policy to be in force", func() bool { return deniedByPolicy(create(controller, unlabelled)) })
	assert.NoError(t, create(r.Admin, unlabelled))

	// The program's own placeholder is admitted.
	addNode(t, r.Admin, "full", nil)
	web := testenv.Must(r.Admin.CoreV1().Pods(r.Namespace).Create(t.Context(), podWith(t, `{"metadata":{"name":"web","labels":null},"spec":{"nodeName":"full"}}`), metav1.CreateOptions{}))(t)
	client := testenv.Must(kube.Connect(kube.Options{
		Kubeconfig: p.Env["KUBECONFIG"], PodNamespace: r.Namespace, Placeholders: kube.PlaceholderOptions(settings(t, p).Placeholders),
	}))(t)
	cluster := client.Watch(t.Context(), func(string) {}, func(string) {})
	assert.NoError(t, cluster.MakeRoom(t.Context(), &fleet.Node{Name: "full"}, []fleet.Pod{{UID: string(web.UID)}}))
	testenv.Eventually(t, "the placeholder", func() bool { return len(cluster.Placeholders("full")) == 1 })

	container := func(fields string) string { return `{"spec":{"containers":[{"name":"c",` + fields + `}]}}` }
	for _, patch := range []string{
		`{}`,
		`{"spec":{"serviceAccountName":"node-recycler","preemptionPolicy":"Never"}}`,
		// During an upgrade, the leader still runs the previous image.
		container(`"image":"node-recycler:0.0.9"`),
		// Admission plugins and webhooks often make these changes.
		`{"metadata":{"labels":{"team":"a"},"annotations":{"team":"a"}},"spec":{"imagePullSecrets":[{"name":"a"}],"tolerations":[{"operator":"Exists"}]}}`,
		container(`"image":"node-recycler:0.1.0@sha256:` + strings.Repeat("0", 64) + `","resources":{"limits":{"cpu":"1"}}`),
	} {
		if err := create(controller, patch); err != nil {
			t.Errorf("%s: %v", patch, err)
		}
	}
	for _, patch := range []string{
		`{"spec":{"volumes":[{"name":"v","secret":{"secretName":"s"}}]}}`,
		`{"spec":{"serviceAccountName":"other"}}`,
		`{"spec":{"hostNetwork":true}}`,
		`{"spec":{"hostPID":true}}`,
		`{"spec":{"hostIPC":true}}`,
		`{"spec":{"securityContext":{"sysctls":[{"name":"kernel.msgmax","value":"1"}]}}}`,
		`{"spec":{"initContainers":[{"name":"d","image":"other"}]}}`,
		`{"spec":{"containers":[{"name":"d","image":"other"}]}}`,
		`{"spec":{"priorityClassName":"node-recycler.open"}}`,
		`{"spec":{"nodeName":"full"}}`,
		`{"spec":{"securityContext":null}}`,
		`{"spec":{"automountServiceAccountToken":true}}`,
		container(`"securityContext":{"runAsNonRoot":false}`),
		container(`"ports":[{"containerPort":80,"hostPort":80}]`),
		container(`"image":"node-recycler-other:0.1.0"`),
		container(`"image":"node-recycler:5000/other"`),
		container(`"args":["run"]`),
		container(`"command":["/node-recycler","run"]`),
		container(`"lifecycle":{"postStart":{"exec":{"command":["a"]}}}`),
		container(`"startupProbe":{"exec":{"command":["a"]}}`),
		container(`"livenessProbe":{"exec":{"command":["a"]}}`),
		container(`"readinessProbe":{"exec":{"command":["a"]}}`),
		container(`"env":[{"name":"A","valueFrom":{"secretKeyRef":{"name":"s","key":"k"}}}]`),
		container(`"envFrom":[{"secretRef":{"name":"s"}}]`),
		container(`"securityContext":null`),
		container(`"securityContext":{"privileged":true,"allowPrivilegeEscalation":null}`),
		container(`"securityContext":{"capabilities":{"add":["NET_ADMIN"]}}`),
	} {
		// An API server may refuse a privileged pod before any policy sees it.
		if err := create(controller, patch); !deniedByPolicy(err) && (!apierrors.IsInvalid(err) || !strings.Contains(patch, "privileged")) {
			t.Errorf("%s: got %v, want a denial", patch, err)
		}
	}
}

func testStartFirstPolicy(t *testing.T, kubeconfig string) {
	r := helm.Install(t, kubeconfig, "first", "agent: {enabled: true}")
	addNamespace(t, r.Admin, "shop")
	for name, labels := range map[string]string{"web": `{"app":"web","pod-template-hash":"abc"}`, "bare": "null"} {
		pod := podWith(t, `{"metadata":{"name":"`+name+`","labels":`+labels+`}}`)
		testenv.Must(r.Admin.CoreV1().Pods("shop").Create(t.Context(), pod, metav1.CreateOptions{}))(t)
	}
	own := podWith(t, `{"metadata":{"name":"own","generateName":"own-abc-","labels":{"pod-template-hash":"abc"},"annotations":{"argocd.argoproj.io/sync-options":"Delete=false"}}}`)
	own = testenv.Must(r.Admin.CoreV1().Pods("shop").Create(t.Context(), own, metav1.CreateOptions{}))(t)
	// This ReplicaSet selects other pods. Without one of its name, the pod would be deleted and not given back.
	template := testenv.Deployment("other", 0).Spec
	replicaSet := &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Name: "own-abc"},
		Spec:       appsv1.ReplicaSetSpec{Replicas: template.Replicas, Selector: template.Selector, Template: template.Template},
	}
	testenv.Must(r.Admin.AppsV1().ReplicaSets("shop").Create(t.Context(), replicaSet, metav1.CreateOptions{}))(t)
	// change builds a patch from the JSON values of the label and of the annotation.
	change := func(hash, saved string) string {
		return `{"metadata":{"labels":{"pod-template-hash":` + hash + `},"annotations":{"node-recycler/pod-template-hash":` + saved + `}}}`
	}
	patch := func(client kubernetes.Interface, name, patch string, dryRun ...string) error {
		_, err := client.CoreV1().Pods("shop").Patch(t.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{DryRun: dryRun})
		return err
	}
	// argo builds a patch from the JSON values of our label and of Argo CD's sync options.
	argo := func(detached, options string) string {
		return `{"metadata":{"labels":{"node-recycler/detached":` + detached + `},"annotations":{"argocd.argoproj.io/sync-options":` + options + `}}}`
	}
	const relabel = `{"metadata":{"labels":{"app":"other"}}}`
	try := func(kubeconfig string) {
		client := helm.ClientFor(t, kubeconfig)
		wantDenied := func(name string, patches ...string) {
			t.Helper()
			for _, p := range patches {
				if err := patch(client, name, p, dryRun...); !deniedByPolicy(err) {
					t.Errorf("%s, %s: got %v, want a denial", name, p, err)
				}
			}
		}
		testenv.Eventually(t, "the admission policy to be in force", func() bool { return deniedByPolicy(patch(client, "web", relabel, dryRun...)) })
		wantDenied("bare", relabel, change(`"abc"`, "null"), change("null", `"abc"`), change(`"abc"`, `"abc"`), change(`""`, "null"))
		wantDenied("web", argo("null", `"Prune=false"`), argo(`"first"`, `"Replace=true"`), argo(`"first"`, `"Prune=false,Replace=true"`))
		wantDenied("own", argo("null", "null"), argo(`"first"`, "null"), argo(`"first"`, `"Prune=false"`))
		wantDenied("web",
			`{"spec":{"activeDeadlineSeconds":1}}`,
			`{"metadata":{"labels":{"app":null}}}`,
			`{"metadata":{"annotations":{"a":""}}}`,
			`{"metadata":{"finalizers":["example.com/hold"]}}`,
			`{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Node","name":"gone","uid":"1"}]}}`,
			change("null", "null"), change("null", `"abcd"`), change("null", `"abc/d"`), change(`"other"`, "null"), change(`"other"`, `"abc"`), change(`"abc"`, `"other"`))
		assert.NoError(t, patch(client, "web", `{"metadata":{"labels":{"pod-template-hash":null,"node-recycler/detached":"first"},
			"annotations":{"node-recycler/pod-template-hash":"abc"}}}`))
		wantDenied("web", change("null", "null"), change("null", `"other"`), change(`"other"`, "null"), change(`"other"`, `"other"`))
		assert.NoError(t, patch(client, "web", `{"metadata":{"labels":{"pod-template-hash":"abc","node-recycler/detached":null},
			"annotations":{"node-recycler/pod-template-hash":null}}}`))

		// The program's own patches are admitted.
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		program := testenv.Must(kube.Connect(kube.Options{Kubeconfig: kubeconfig, Namespace: r.Namespace}))(t).Watch(ctx, func(string) {}, func(string) {})
		pod := fleet.Pod{Namespace: own.Namespace, Name: own.Name, UID: string(own.UID), Labels: own.Labels}
		assert.NoError(t, program.Detach(ctx, pod))
		wantDenied("own", argo("null", "null"), argo(`"first"`, `"Delete=false"`))
		assert.NoError(t, program.UndoDetach(ctx, pod))
	}
	try(r.Controller(t, "pod-0").Env["KUBECONFIG"])
	assert.NoError(t, patch(r.Admin, "web", relabel, dryRun...))

	jobs := 0
	r.Uninstall(t, func(p helm.Container) {
		jobs++
		try(p.Env["KUBECONFIG"])
	})
	assert.Equal(t, "Jobs", jobs, 1)
	policies := testenv.Must(r.Admin.AdmissionregistrationV1().ValidatingAdmissionPolicies().List(t.Context(), metav1.ListOptions{}))(t)
	for _, policy := range policies.Items {
		assert.Equal(t, policy.Name+" is left over", strings.HasSuffix(policy.Name, ".first"), false)
	}
}

// Helm creates policies after roles, and undoes nothing unless it is told to.
func testRefusedPolicy(t *testing.T, kubeconfig string) {
	const namespace = "refused"
	r := helm.Install(t, kubeconfig, namespace, "config: {makeRoom: false, startFirst: false}")
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "installer"}, Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{"", "apps", "policy", "scheduling.k8s.io", rbacv1.GroupName}, Resources: []string{"*"}, Verbs: []string{"*"}},
		{APIGroups: []string{"admissionregistration.k8s.io"}, Resources: []string{"*"}, Verbs: []string{"get", "list", "watch", "delete"}},
	}}
	binding := &rbacv1.ClusterRoleBinding{
		ObjectMeta: role.ObjectMeta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: "User", Name: "installer"}},
	}
	testenv.Must(r.Admin.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{}))(t)
	testenv.Must(r.Admin.RbacV1().ClusterRoleBindings().Create(t.Context(), binding, metav1.CreateOptions{}))(t)

	// The first release is upgraded, and the second is new.
	for _, release := range []string{helm.ReleaseName, "second"} {
		_, err := helm.Run(t, kubeconfig, "upgrade", "--install", release, helm.ChartDir(t), "--namespace", namespace, "--reset-values", "--kube-as-user", "installer")
		assert.Contains(t, fmt.Sprint(err), "validatingadmissionpolic", "forbidden")
		for _, role := range testenv.Must(r.Admin.RbacV1().Roles(namespace).List(t.Context(), metav1.ListOptions{}))(t).Items {
			namesPods := slices.ContainsFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "pods") })
			assert.Equal(t, "role "+role.Name+" may create pods", namesPods, false)
		}
	}
}
