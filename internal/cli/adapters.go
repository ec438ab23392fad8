package cli

import (
	"context"
	"maps"
	"slices"

	"node-recycler/aws"
	"node-recycler/gcp"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/report"
	"node-recycler/kube"
)

// These turn settings into each adapter's options. A command that keeps a log
// or metrics adds those.

func nodeReader(cfg *config.Config) kube.Reader {
	reader := kube.Reader{Scope: cfg.Scope, Providers: []fleet.Provider{gcp.New(gcp.Options{}), aws.New(aws.Options{})}}
	for _, t := range cfg.Conditions() {
		reader.Conditions = append(reader.Conditions, t.Condition)
	}
	return reader
}

func kubeOptions(cfg *config.Config) kube.Options {
	return kube.Options{
		Kubeconfig: cfg.Kubeconfig, Context: cfg.Context, Namespace: cfg.Namespace,
		PodName: cfg.PodName, PodNamespace: cfg.PodNamespace, Reader: nodeReader(cfg),
	}
}

func queueOptions(cfg *config.Config) aws.QueueOptions {
	q := cfg.Queue
	return aws.QueueOptions{
		URL: q.URL, CheckTag: q.ManagedTag != "", ManagedTag: q.ManagedTag,
		DeleteIfNodeNotFound: q.DeleteUnknown, VisibilityTimeout: q.Visibility,
	}
}

func webhookOptions(cfg *config.Config) report.WebhookOptions {
	w := cfg.Webhook
	return report.WebhookOptions{URL: w.URL, Headers: w.Headers, Template: w.Template, Proxy: w.Proxy}
}

// cloud is all that is asked of one cloud.
type cloud struct {
	fleet.Cloud
	check func(context.Context, *fleet.Node) []fleet.Finding
	feeds func() []fleet.Feed
}

// clouds contact nothing until they are used.
type clouds struct {
	byScheme map[string]cloud // of a Node's providerID
	aws      *aws.Cloud       // for the queue and its hooks
}

func newClouds(cfg *config.Config, observe func(fleet.Call)) clouds {
	gce := gcp.New(gcp.Options{Endpoint: cfg.GCPEndpoint, Observe: observe})
	ec2 := aws.New(aws.Options{Region: cfg.AWSRegion, Endpoint: cfg.AWSEndpoint, Observe: observe})
	return clouds{aws: ec2, byScheme: map[string]cloud{
		"gce": {gce, gce.Check, gce.Feeds},
		"aws": {ec2, ec2.Check, ec2.Feeds},
	}}
}

func (c clouds) schemes() []string { return slices.Sorted(maps.Keys(c.byScheme)) }

func (c clouds) forKiller() map[string]fleet.Cloud {
	all := map[string]fleet.Cloud{}
	for scheme, cloud := range c.byScheme {
		all[scheme] = cloud.Cloud
	}
	return all
}

func (c clouds) feeds(scheme string) []fleet.Feed {
	if cloud, ok := c.byScheme[scheme]; ok {
		return cloud.feeds()
	}
	return nil
}
