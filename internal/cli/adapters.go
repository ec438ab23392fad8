package cli

import (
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
	reader := kube.Reader{Scope: cfg.Scope}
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

// clouds contact nothing until they are used.
type clouds struct {
	gce *gcp.Cloud
	aws *aws.Cloud
}

func newClouds(cfg *config.Config, observe func(fleet.Call)) clouds {
	return clouds{
		gce: gcp.New(gcp.Options{Endpoint: cfg.GCPEndpoint, Observe: observe}),
		aws: aws.New(aws.Options{Region: cfg.AWSRegion, Endpoint: cfg.AWSEndpoint, Observe: observe}),
	}
}
