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
	"k8s.io/apimachinery/pkg/util/version"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/kube"
)

// firstWithPolicies is the first Kubernetes that has the admission policies which limit some of the chart's rights.
var firstWithPolicies = version.MajorMinor(1, 30)

// CheckAccess finds out whether the API server answers, and then whether these
// credentials have each of kube.Rules. It changes nothing.
func (c Client) CheckAccess(ctx context.Context) []fleet.Finding {
	api, rights := c.checkAccess(ctx, func(string) bool { return false })
	return append([]fleet.Finding{api}, rights...)
}

// checkAccess has no findings about rights if the API server does not answer.
// turnedOn reports whether someone has asked for a setting, so that it is not on only by default.
func (c Client) checkAccess(ctx context.Context, turnedOn func(setting string) bool) (api fleet.Finding, rights []fleet.Finding) {
	api = fleet.Finding{Verdict: fleet.OK, Subject: "kubernetes api", Detail: c.Host() + " answers"}
	var body []byte
	err := c.Do(ctx, "get "+c.Host()+"/version", func(ctx context.Context) (err error) {
		body, err = c.Core().RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
		return err
	})
	if err != nil {
		// An outage must not hold up a cloud notice that arrives after it is over.
		api.Verdict, api.Detail, api.Stops = fleet.Failure, err.Error(), fleet.ReleaseWork
		api.Fix = `check the address and the network: "kubectl version" must work with the same KUBECONFIG`
		if errors.Is(err, fleet.ErrCredentials) || errors.Is(err, fleet.ErrDenied) {
			api.Fix = "log in to the cluster again, or give the pod a valid ServiceAccount token"
		}
		return api, nil
	}

	tooOld := lacksPolicies(body)
	rules := kube.Rules(Features(c.Settings)...)
	rights = make([]fleet.Finding, len(rules))
	var reviews sync.WaitGroup
	for i, rule := range rules {
		reviews.Go(func() { rights[i] = c.checkRight(ctx, rule, tooOld, turnedOn) })
	}
	reviews.Wait()
	return api, rights
}

// lacksPolicies reads the answer to /version. A version that cannot be read is not called too old, because it only chooses the advice.
func lacksPolicies(body []byte) bool {
	var info struct{ GitVersion string }
	if err := json.Unmarshal(body, &info); err != nil {
		return false
	}
	running, err := version.ParseGeneric(info.GitVersion)
	return err == nil && running.LessThan(firstWithPolicies)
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

// allows asks the API server whether these credentials have a right.
func (c Client) allows(ctx context.Context, r kube.Rule) (bool, error) {
	resource, subresource, _ := strings.Cut(r.Resource, "/")
	attributes := &authorizationv1.ResourceAttributes{Verb: r.Verb, Group: r.Group, Resource: resource, Subresource: subresource, Name: r.Name}
	if r.Local {
		attributes.Namespace = c.Namespace()
	}
	review := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	answer, err := kube.Fetch(ctx, c.Client, "review access", func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
		return c.Authorization().SelfSubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
	})
	return err == nil && answer.Status.Allowed, err
}

// checkRight reports on one rule. tooOld means that Kubernetes has no admission policies.
func (c Client) checkRight(ctx context.Context, r kube.Rule, tooOld bool, turnedOn func(setting string) bool) fleet.Finding {
	where := "in the whole cluster"
	if r.Local {
		where = "in namespace " + c.Namespace()
	}
	f := fleet.Finding{Verdict: fleet.OK, Subject: "rbac: " + r.String(), Detail: "allowed " + where}
	allowed, err := c.allows(ctx, r)
	if err != nil {
		f.Verdict, f.Detail, f.Fix = fleet.Warning, "not known: "+err.Error(), "run the check again"
		return f
	}
	if allowed {
		return f
	}

	f.Verdict, f.Detail, f.Stops, f.Fix = fleet.Failure, "not allowed "+where, r.Stops, c.howToGrant(r)
	if r.Fallback != "" {
		f.Verdict, f.Detail = fleet.Warning, f.Detail+", so the controller "+r.Fallback
	}
	if r.Setting != "" && tooOld {
		// The rule alone would let the controller run any code, so nobody is told to add it.
		f.Detail += "; the chart withholds this right, because the admission policy that limits it needs Kubernetes 1.30"
		f.Fix = "upgrade the cluster and then the Helm release, or set " + r.Setting + "=false"
		if turnedOn(r.Setting) {
			f.Verdict = fleet.Failure
		}
	}
	return f
}

// howToGrant begins with the chart, because the next upgrade may undo a change to one of its roles.
func (c Client) howToGrant(r kube.Rule) string {
	role := "ClusterRole"
	if r.Local {
		role = "Role in namespace " + c.Namespace()
	}
	byHand := fmt.Sprintf("With rbac.enable=false, add this rule to the controller's %s: %s", role, ruleYAML(r))
	const upgrade = "upgrade the Helm release with the chart of this version"
	switch r.Setting {
	case "":
		return upgrade + ", which grants it. " + byHand
	case "MAKE_ROOM":
		return "set MAKE_ROOM=false, or " + upgrade + ", which grants it with its admission policy if placeholders have a class: " + givePlaceholdersAClass + ". " + byHand
	}
	return "set " + r.Setting + "=false, or " + upgrade + ", which grants it with its admission policy. " + byHand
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
