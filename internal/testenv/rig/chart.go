package rig

import (
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/helm"
)

// Chart is the installed chart, with its RBAC, PriorityClasses and admission policies.
type Chart struct {
	*helm.Release
	r *Rig
}

// Install installs the chart with these NAME=value settings and no replicas, and
// returns once its admission policies are in force. It needs Options.Workloads and Options.NoAccount.
func (r *Rig) Install(settings ...string) *Chart {
	r.T.Helper()
	env := map[string]string{}
	for _, pair := range settings {
		name, value, _ := strings.Cut(pair, "=")
		env[name] = value
	}
	values := fmt.Sprintf("{replicaCount: 0, logFormat: json, extraEnv: %s}", testenv.Must(json.Marshal(env))(r.T))
	c := &Chart{Release: helm.Install(r.T, r.Kubeconfig, Namespace, values), r: r}
	c.HasJobController = true
	c.awaitPolicies()
	return c
}

// awaitPolicies makes dry runs of requests that the controller must not be allowed.
// It impersonates the controller, so that the audit log leaves them out.
func (c *Chart) awaitPolicies() {
	t := c.r.T
	t.Helper()
	config := testenv.Must(clientcmd.BuildConfigFromFlags("", c.r.Kubeconfig))(t)
	config.QPS, config.Impersonate.UserName = -1, "system:serviceaccount:"+Namespace+":"+ObjectName
	api, dryRun := testenv.Must(kubernetes.NewForConfig(config))(t).CoreV1(), []string{metav1.DryRunAll}

	// Pod Security would refuse a simpler pod than the controller's own.
	pod := helm.PodOf(helm.One[appsv1.Deployment](t, c.Manifest, "Deployment").Spec.Template, Namespace, "not-a-placeholder")
	c.r.Eventually("the policy for placeholders to be in force", func() bool {
		_, err := api.Pods(Namespace).Create(t.Context(), pod, metav1.CreateOptions{DryRun: dryRun})
		return err != nil && strings.Contains(err.Error(), "may create only placeholders")
	})
	for _, pod := range testenv.Must(c.r.Admin.CoreV1().Pods(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{Limit: 1}))(t).Items {
		c.r.Eventually("the policy for patches of pods to be in force", func() bool {
			label := []byte(`{"metadata":{"labels":{"test":"true"}}}`)
			_, err := api.Pods(pod.Namespace).Patch(t.Context(), pod.Name, types.MergePatchType, label, metav1.PatchOptions{DryRun: dryRun})
			return apierrors.IsForbidden(err)
		})
	}
}

// Start starts the chart's controller with these variables added, and returns once
// commands can find it.
func (c *Chart) Start(env ...string) *Process {
	c.r.T.Helper()
	c.r.controllers++
	p := c.r.StartContainer(c.Controller(c.r.T, fmt.Sprintf("controller-%d", c.r.controllers)), env...).AwaitLead()
	p.Eventually("the published settings", func() bool { return c.r.ConfigMap().Data["settings"] != "" })
	return p
}
