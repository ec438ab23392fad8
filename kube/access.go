package kube

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

// Rule is one permission that the controller needs.
type Rule struct {
	Verb     string
	Group    string
	Resource string // with its subresource: "pods/eviction"
	// Local rules are needed in the controller's own namespace only, and with a
	// Name only on that object.
	Local bool
	Name  string
	// Stops is the work that cannot be done without it.
	Stops fleet.Work
}

// Rules returns every permission that the controller uses.
func Rules() []Rule {
	var rules []Rule
	add := func(r Rule, verbs ...string) {
		for _, r.Verb = range verbs {
			rules = append(rules, r)
		}
	}
	add(Rule{Resource: "nodes", Stops: fleet.AllWork}, "get", "list", "watch", "patch")
	add(Rule{Resource: "nodes", Stops: fleet.ReleaseWork}, "delete")
	add(Rule{Resource: "pods", Stops: fleet.AllWork}, "list", "watch", "delete")
	add(Rule{Resource: "pods/eviction", Stops: fleet.AllWork}, "create")
	add(Rule{Group: "policy", Resource: "poddisruptionbudgets"}, "list")
	add(Rule{Group: "storage.k8s.io", Resource: "volumeattachments"}, "list")
	add(Rule{Resource: "persistentvolumeclaims"}, "get")
	add(Rule{Resource: "events"}, "create")
	add(Rule{Resource: "configmaps", Local: true, Stops: fleet.AllWork}, "create")
	add(Rule{Resource: "configmaps", Local: true, Name: Name, Stops: fleet.AllWork}, "get", "list", "watch", "patch")
	// Without these nobody leads, unless there is no election to need them.
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true}, "create")
	add(Rule{Group: "coordination.k8s.io", Resource: "leases", Local: true, Name: Name}, "get", "update")
	return rules
}

// CheckAccess finds out whether the API server answers, and then whether these
// credentials have each of the Rules. It changes nothing.
func (c *Client) CheckAccess(ctx context.Context) []fleet.Finding {
	api := fleet.Finding{Verdict: fleet.OK, Subject: "kubernetes api", Detail: c.host + " answers"}
	err := c.Do(ctx, "get "+c.host+"/version", func(ctx context.Context) error {
		_, err := c.core.RESTClient().Get().AbsPath("/version").SetHeader("Accept", "application/json").DoRaw(ctx)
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

	rules := Rules()
	findings := make([]fleet.Finding, len(rules))
	var reviews sync.WaitGroup
	for i, rule := range rules {
		reviews.Go(func() { findings[i] = c.review(ctx, rule) })
	}
	reviews.Wait()
	return append([]fleet.Finding{api}, findings...)
}

func (c *Client) review(ctx context.Context, r Rule) fleet.Finding {
	resource, subresource, _ := strings.Cut(r.Resource, "/")
	attributes := &authorizationv1.ResourceAttributes{Verb: r.Verb, Group: r.Group, Resource: resource, Subresource: subresource, Name: r.Name}
	where, role := "in the whole cluster", "ClusterRole"
	if r.Local {
		attributes.Namespace = c.namespace
		where, role = "in namespace "+c.namespace, "Role in namespace "+c.namespace
	}
	ask := &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: attributes}}
	answer, err := Fetch(ctx, c, "review access", func(ctx context.Context) (*authorizationv1.SelfSubjectAccessReview, error) {
		return c.authorization.SelfSubjectAccessReviews().Create(ctx, ask, metav1.CreateOptions{})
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
		f.Fix = fmt.Sprintf("add this rule to the controller's %s: %s", role, r.yaml())
	}
	return f
}

func (r Rule) yaml() string {
	var names string
	if r.Name != "" {
		names = fmt.Sprintf(", resourceNames: [%q]", r.Name)
	}
	return fmt.Sprintf("{apiGroups: [%q], resources: [%q]%s, verbs: [%q]}", r.Group, r.Resource, names, r.Verb)
}
