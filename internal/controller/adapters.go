package controller

import (
	"context"

	"github.com/sirupsen/logrus"

	"node-recycler/aws"
	"node-recycler/gcp"
	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/report"
	"node-recycler/kube"
)

// Clouds are the clouds that nodes can run on.
type Clouds struct {
	Providers []fleet.Provider
	aws       *aws.Cloud // also reads the queue, and answers lifecycle hooks
	queue     aws.QueueOptions
}

// NewClouds is the only place that lists the clouds. It contacts nothing, and
// observe may be nil.
func NewClouds(cfg *config.Config, observe func(fleet.Call)) Clouds {
	surge := func(n *fleet.Node) bool { return cfg.Plan.For(n).Surge }
	gce := gcp.New(gcp.Options{Endpoint: cfg.GCPEndpoint, Surge: surge, Observe: observe})
	ec2 := aws.New(aws.Options{Region: cfg.AWSRegion, Endpoint: cfg.AWSEndpoint, Observe: observe})
	q := cfg.Queue
	return Clouds{Providers: []fleet.Provider{ec2, gce}, aws: ec2, queue: aws.QueueOptions{
		URL: q.URL, ManagedTag: q.ManagedTag,
		DeleteIfNodeNotFound: q.DeleteUnknown, VisibilityTimeout: q.Visibility,
	}}
}

// CheckQueue checks the SQS queue and the nodes' tags, if there is a queue.
func (c Clouds) CheckQueue(ctx context.Context, nodes []*fleet.Node) []fleet.Finding {
	if c.queue.URL == "" {
		return nil
	}
	return c.aws.CheckQueue(ctx, c.queue, nodes)
}

func (c Clouds) feeds(scheme string) []fleet.Feed {
	for _, p := range c.Providers {
		if p.Scheme() == scheme {
			return p.Feeds()
		}
	}
	return nil
}

// NodeReader returns the reader that applies these settings to Nodes.
func NodeReader(cfg *config.Config) kube.Reader {
	return kube.Reader{
		Scope: cfg.Scope, Conditions: cfg.Conditions(), Providers: NewClouds(cfg, nil).Providers,
		PoolLabel: cfg.PoolLabel, Location: cfg.Location(),
	}
}

// Connect returns a client for the cluster that the settings name. It contacts
// nothing, and log and observe may be nil.
func Connect(cfg *config.Config, log logrus.FieldLogger, observe func(fleet.Call)) (admin.Client, error) {
	client, err := kube.Connect(kube.Options{
		Kubeconfig: cfg.Kubeconfig, Context: cfg.Context, Namespace: cfg.Namespace,
		PodName: cfg.PodName, PodNamespace: cfg.PodNamespace, Reader: NodeReader(cfg), Log: log, Observe: observe,
		Placeholders: kube.PlaceholderOptions(cfg.Placeholders),
	})
	if err != nil {
		return admin.Client{}, input.Invalid(err)
	}
	c := admin.New(client)
	c.Settings = &cfg.Plan
	return c, nil
}

// NewWebhook returns the webhook that the settings name, or nil if there is none.
// It contacts nothing.
func NewWebhook(cfg *config.Config, log *logrus.Entry, count func(result string)) (*report.Webhook, error) {
	w := cfg.Webhook
	if w.URL == "" {
		return nil, nil
	}
	webhook, err := report.NewWebhook(report.WebhookOptions{
		URL: w.URL, Headers: w.Headers, Format: w.Format, Template: w.Template, Proxy: w.Proxy, Log: log, Count: count,
	})
	return webhook, input.Invalid(err)
}
