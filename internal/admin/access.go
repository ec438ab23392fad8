package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/user"
	"strings"
	"sync"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/kube"
)

// CheckAccess finds out whether the API server answers, and then whether these
// credentials have each of kube.Rules. It changes nothing.
func (c Client) CheckAccess(ctx context.Context) []fleet.Finding {
	api := fleet.Finding{Verdict: fleet.OK, Subject: "kubernetes api", Detail: c.Host() + " answers"}
	err := c.Do(ctx, "get "+c.Host()+"/version", func(ctx context.Context) error {
		_, err := c.Core().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
		return err
	})
	if err != nil {
		// An outage must not hold up a cloud notice that arrives after it is over.
		api.Verdict, api.Detail, api.Stops = fleet.Failure, err.Error(), fleet.ReleaseWork
		api.Fix = `check the address and the network: "kubectl version" must work with the same KUBECONFIG`
		if errors.Is(err, fleet.ErrCredentials) || errors.Is(err, fleet.ErrDenied) {
			api.Fix = "log in to the cluster again, or give the pod a valid ServiceAccount token"
		}
		return []fleet.Finding{api}
	}

	rules := kube.Rules(Features(c.Settings)...)
	findings := make([]fleet.Finding, len(rules))
	var reviews sync.WaitGroup
	for i, rule := range rules {
		reviews.Go(func() { findings[i] = c.review(ctx, rule) })
	}
	reviews.Wait()
	return append([]fleet.Finding{api}, findings...)
}

// Features returns those that the settings turn on in any pool.
func Features(s *plan.Settings) (features []kube.Feature) {
	if s.Any(func(p *plan.Policy) bool { return p.MakeRoom }) {
		features = append(features, kube.MakeRoom)
	}
	if s.Any(func(p *plan.Policy) bool { return p.StartFirst }) {
		features = append(features, kube.StartFirst)
	}
	return features
}

func (c Client) review(ctx context.Context, r kube.Rule) fleet.Finding {
	resource, subresource, _ := strings.Cut(r.Resource, "/")
	attributes := &authorizationv1.ResourceAttributes{Verb: r.Verb, Group: r.Group, Resource: resource, Subresource: subresource, Name: r.Name}
	where, role := "in the whole cluster", "ClusterRole"
	if r.Local {
		attributes.Namespace = c.Namespace()
		where, role = "in namespace "+c.Namespace(), "Role in namespace "+c.Namespace()
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	answer, err := kube.Fetch(ctx, c.Client, "review access", func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
		return c.Authorization().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	})

	f := fleet.Finding{Verdict: fleet.OK, Subject: "rbac: " + r.Verb + " " + r.Resource, Detail: "allowed " + where}
	switch {
	case err != nil:
		f.Verdict, f.Detail = fleet.Warning, "not known: "+err.Error()
		f.Fix = fmt.Sprintf("run the check again, or: kubectl auth can-i %s %s", r.Verb, resource)
		if subresource != "" {
			f.Fix += " --subresource " + subresource
		}
	case !answer.Status.Allowed:
		f.Verdict, f.Detail, f.Stops = fleet.Failure, "not allowed "+where, r.Stops
		f.Fix = fmt.Sprintf("add this rule to the controller's %s: %s", role, ruleYAML(r))
		if r.Setting != "" {
			// The rule alone would let the controller run any code, so the advice starts with its policy.
			f.Fix = fmt.Sprintf("the chart grants this right only with the admission policy that limits it, which needs Kubernetes 1.30; "+
				"\"helm get notes\" says what is missing. With rbac.enable=false, %s. Or set %s=false", f.Fix, r.Setting)
		}
		if r.Fallback != "" {
			f.Verdict, f.Detail = fleet.Warning, f.Detail+", so the controller "+r.Fallback
		}
	}
	return f
}

func ruleYAML(r kube.Rule) string {
	var names string
	if r.Name != "" {
		names = fmt.Sprintf(", resourceNames: [%q]", r.Name)
	}
	return fmt.Sprintf("{apiGroups: [%q], resources: [%q]%s, verbs: [%q]}", r.Group, r.Resource, names, r.Verb)
}

// User returns the name under which the API server knows us. Before Kubernetes 1.28, it returns that of the local account.
func (c Client) User(ctx context.Context) string {
	var review authenticationv1.SelfSubjectReview
	err := c.Do(ctx, "create selfsubjectreview", func(ctx context.Context) error {
		body, err := c.Core().RESTClient().Post().AbsPath("/apis/authentication.k8s.io/v1/selfsubjectreviews").
			SetHeader("Accept", "application/json").SetHeader("Content-Type", "application/json").Body([]byte("{}")).DoRaw(ctx)
		return cmp.Or(err, json.Unmarshal(body, &review))
	})
	if err == nil {
		return review.Status.UserInfo.Username
	}
	if local, err := user.Current(); err == nil {
		return local.Username
	}
	return ""
}
