package kube

import (
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
)

// webhookConfiguration is what we keep of a mutating or a validating webhook configuration.
type webhookConfiguration struct {
	name string
	// services are the namespace/names of the Services that it calls when a pod is created.
	services []string
}

func trimMutating(full *admissionv1.MutatingWebhookConfiguration) *webhookConfiguration {
	c := &webhookConfiguration{name: full.Name}
	for _, webhook := range full.Webhooks {
		c.add(webhook.ClientConfig.Service, webhook.Rules)
	}
	return c
}

func trimValidating(full *admissionv1.ValidatingWebhookConfiguration) *webhookConfiguration {
	c := &webhookConfiguration{name: full.Name}
	for _, webhook := range full.Webhooks {
		c.add(webhook.ClientConfig.Service, webhook.Rules)
	}
	return c
}

func (c *webhookConfiguration) add(service *admissionv1.ServiceReference, rules []admissionv1.RuleWithOperations) {
	if service != nil && slices.ContainsFunc(rules, matchesPodCreation) {
		c.services = append(c.services, service.Namespace+"/"+service.Name)
	}
}

func matchesPodCreation(rule admissionv1.RuleWithOperations) bool {
	onlyClusterScoped := rule.Scope != nil && *rule.Scope == admissionv1.ClusterScope
	return !onlyClusterScoped &&
		containsAny(rule.Operations, admissionv1.Create, admissionv1.OperationAll) &&
		containsAny(rule.APIGroups, "", "*") &&
		containsAny(rule.Resources, "pods", "pods/*", "*", "*/*")
}

func containsAny[T comparable](list []T, wanted ...T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return slices.Contains(wanted, item) })
}
