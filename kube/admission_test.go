package kube

import (
	"errors"
	"testing"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

func TestAnEvictionThatAnAdmissionPolicyDeniesIsBlocked(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	api := f.Admin.AdmissionregistrationV1()
	policy := with(t, &admissionv1.ValidatingAdmissionPolicy{}, `
metadata: {name: keep-primaries}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods/eviction], operations: [CREATE]}]}
  validations:
  - {expression: 'request.name != "default-reason"'}
  - {expression: 'request.name != "forbidden"', reason: Forbidden}`)
	must(api.ValidatingAdmissionPolicies().Create(ctx, policy, metav1.CreateOptions{}))(t)
	binding := with(t, &admissionv1.ValidatingAdmissionPolicyBinding{}, `{metadata: {name: everywhere}, spec: {policyName: keep-primaries, validationActions: [Deny]}}`)
	must(api.ValidatingAdmissionPolicyBindings().Create(ctx, binding, metav1.CreateOptions{}))(t)

	for _, name := range []string{"default-reason", "forbidden"} {
		// Admission comes first, so the pod need not exist.
		var err error
		f.eventually("the policy to be in force", func() bool {
			err = f.client.Evict(ctx, fleet.Pod{Namespace: "default", Name: name}, 0)
			return !errors.Is(err, fleet.ErrGone)
		})
		blocked, isBlocked := errors.AsType[*fleet.BlockedError](err)
		if !isBlocked || blocked.Blocker != (fleet.Blocker{By: "admission policy keep-primaries"}) {
			t.Errorf("%s: got %v, want it blocked by the policy", name, err)
		}
	}
	equal(t, "failed calls", len(f.failedCalls()), 0)
}
