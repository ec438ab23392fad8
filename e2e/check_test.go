package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/gce"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

// checkAsController runs check with the variables, the files and the account of the release's pod.
func checkAsController(r *rig.Rig, release *helm.Release, env []string, args ...string) string {
	r.T.Helper()
	pod := release.Controller(r.T, "controller")
	pod.Args = append([]string{"check"}, args...)
	return r.StartContainer(pod, env...).Wait().String()
}

// valueIn returns the "value=..." that a fix asks to set, for Helm's --set.
func valueIn(t *testing.T, output, value string) string {
	t.Helper()
	found := regexp.MustCompile(`fix: .*set (` + regexp.QuoteMeta(value) + `=\w+)`).FindStringSubmatch(output)
	if found == nil {
		t.Fatalf("no fix sets %s in:\n%s", value, output)
	}
	return found[1]
}

func TestTheFixesThatCheckPrintsCureAnInstallationOnGKE(t *testing.T) {
	r := rig.New(t, rig.Options{NoAccount: true})
	r.AddNode("old", rig.Due)
	release := helm.Install(t, r.Kubeconfig, rig.Namespace, "{replicaCount: 0, priorityClass: {create: false}, config: {surge: true}}")
	roles := r.Admin.RbacV1().ClusterRoles()
	assert.NoError(t, roles.Delete(t.Context(), rig.ObjectName+"."+rig.Namespace, metav1.DeleteOptions{}))
	r.Eventually("the rights to go", func() bool {
		return strings.Contains(checkAsController(r, release, nil), "FAIL  rbac: create pods/eviction")
	})
	broken := checkAsController(r, release, nil)
	assert.Contains(t, broken, "exit 1\nFAIL  rbac: get nodes", "upgrade the Helm release", "warn  rbac: create pods ")

	release.Upgrade(t, helm.ChartDir(t), "--reuse-values", "--set", valueIn(t, broken, "placeholders.priorityClass.create"))
	r.Eventually("the rights to come", func() bool { return !strings.Contains(checkAsController(r, release, nil), "rbac:") })

	r.Compute.SetRole(gce.DeleteOnlyRole())
	broken = checkAsController(r, release, nil)
	assert.Contains(t, broken, "exit 1\nFAIL", "SURGE cannot work without", "set config.surge=false")
	r.Compute.SetRole(strings.Split(regexp.MustCompile(`P=(\S+);`).FindStringSubmatch(broken)[1], ","))
	assert.Contains(t, checkAsController(r, release, nil), "exit 0", "ok    rights", " 0 failed")

	subjects := regexp.MustCompile(`(?m)^ok +((rbac|gce): .*?)  `).FindAllStringSubmatch(checkAsController(r, release, nil, "--all"), -1)
	var seen []string
	for _, match := range subjects {
		assert.Equal(t, match[1]+" is printed twice", slices.Contains(seen, match[1]), false)
		seen = append(seen, match[1])
	}
	assert.Contains(t, strings.Join(seen, "\n"), "rbac: get configmaps/node-recycler-history", "gce: compute.instanceGroupManagers.update")
}

func TestTheFixesThatCheckPrintsCureAnInstallationOnAWS(t *testing.T) {
	r := rig.New(t, rig.Options{NoAccount: true})
	r.UseAWS()
	group := r.AWS.Group(1)
	r.AddNodes(t, rig.Instance{Name: "web", ID: group.Instances()[0], Group: group.Name}.Node())
	release := helm.Install(t, r.Kubeconfig, rig.Namespace, "{replicaCount: 0, queueURL: '"+r.Queue.URL+"', extraEnv: {SURGE: true}, config: {maxAge: 7d}}")

	broken := checkAsController(r, release, r.AWS.Env())
	assert.Contains(t, broken, "exit 1\nFAIL", " 3 failed", "SURGE cannot work here", "MAX_AGE cannot work here", "set config.nodeSelector to")
	release.Upgrade(t, helm.ChartDir(t), "--reuse-values", "--set", valueIn(t, broken, "extraEnv.SURGE"), "--set", valueIn(t, broken, "config.checkTagBeforeDraining"),
		"--values", testenv.WriteFile(t, "values.yaml", "config: {nodeSelector: eks.amazonaws.com/nodegroup}"))
	assert.Contains(t, checkAsController(r, release, r.AWS.Env()), "exit 0", "1 of 1 are managed", " 0 failed")
}
