// Package aws is the Provider for Amazon. It owns the look-up and termination of EC2 instances,
// lifecycle actions, and the notices of the instance metadata service and of an SQS queue. It
// must not know a Kubernetes client, and it never decides when a node is retired.
package aws

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/logging"

	"node-recycler/internal/fleet"
)

// callTimeout limits one call, including its credentials and its retry. It is longer than a long poll.
const callTimeout = longPoll + 10*time.Second

// Options configure a Cloud. The SDK's own variables and files fill in the rest.
type Options struct {
	// Region may be empty. If the SDK's settings name no region either, it is taken from each node's
	// zone and from the queue's URL.
	Region string
	// Endpoint replaces the address of EC2, Auto Scaling and SQS.
	Endpoint string
	// Observe, if set, is called after every call to AWS.
	Observe func(fleet.Call)
}

// Cloud is EC2 and Auto Scaling. It is safe for concurrent use.
type Cloud struct {
	opts Options

	mu      sync.Mutex
	regions map[string]*region // by name, and also by each fallback name that resolved to it
}

// New returns a Cloud that contacts nothing, and loads no credentials, until it
// is first used.
func New(opts Options) *Cloud {
	if opts.Observe == nil {
		opts.Observe = func(fleet.Call) {}
	}
	return &Cloud{opts: opts, regions: map[string]*region{}}
}

// operation is one method of an SDK client.
type operation[In, Out, Options any] func(context.Context, *In, ...func(*Options)) (*Out, error)

// region holds the credentials and the SDK's clients for one AWS region.
type region struct {
	name        string
	credentials sdk.CredentialsProvider
	observe     func(fleet.Call)

	scaling *autoscaling.Client
	sqs     *sqs.Client
	// describeInstances is the only method of EC2's client that we call. Storing the client would add over 30 MB
	// to the binary: templates can call any method by its name, so the linker keeps every exported method of
	// every type that can be reached from an interface value.
	describeInstances operation[ec2.DescribeInstancesInput, ec2.DescribeInstancesOutput, ec2.Options]
}

// region returns the configured region, or else the one named by fallback.
func (c *Cloud) region(ctx context.Context, fallback string) (*region, error) {
	c.mu.Lock()
	r := c.regions[fallback]
	c.mu.Unlock()
	if r != nil {
		return r, nil
	}
	// Loading can be slow, so it is done without the lock. The first result is the one that is kept.
	cfg, err := c.load(ctx, fallback)
	if err != nil {
		c.opts.Observe(fleet.Call{API: "aws", Err: err})
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	r = c.regions[cfg.Region]
	if r == nil {
		r = &region{
			name: cfg.Region, credentials: cfg.Credentials, observe: c.opts.Observe,
			scaling: autoscaling.NewFromConfig(cfg), sqs: sqs.NewFromConfig(cfg), describeInstances: ec2.NewFromConfig(cfg).DescribeInstances,
		}
	}
	c.regions[fallback], c.regions[r.name] = r, r
	return r, nil
}

func (c *Cloud) load(ctx context.Context, fallback string) (sdk.Config, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithRegion(c.opts.Region),
		config.WithDefaultRegion(fallback),
		config.WithBaseEndpoint(c.opts.Endpoint),
		config.WithRetryer(retryOnce),
		config.WithLogger(logging.Nop{}),
	)
	if err != nil {
		return cfg, fmt.Errorf("%w: load the AWS SDK's settings: %w", fleet.ErrCredentials, err)
	}
	if cfg.Region == "" {
		return cfg, fmt.Errorf("%w: no AWS region is known: set AWS_REGION", fleet.ErrRefused)
	}
	return cfg, nil
}

// retryOnce retries once, which is enough for a dropped connection. The caller does any backoff.
func retryOnce() sdk.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts = 2
		o.Backoff = retry.BackoffDelayerFunc(func(int, error) (time.Duration, error) {
			return 200 * time.Millisecond, nil
		})
		o.RateLimiter = ratelimit.None
	})
}

// call makes one SDK call with a timeout, reports it to Observe, and classifies its error.
func call[In, Out, Opt any](ctx context.Context, r *region, op operation[In, Out, Opt], in *In, opts ...func(*Opt)) (out *Out, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := r.authenticate(ctx); err != nil {
		return out, err
	}
	out, err = op(ctx, in, opts...)
	err = classify(err)
	if !errors.Is(ctx.Err(), context.Canceled) { // a call that we cancelled says nothing about AWS
		r.observe(fleet.Call{API: "aws", Err: fleet.IgnoreGone(err)})
	}
	return out, err
}

// authenticate fills the SDK's cache of credentials before a call, so that a role that cannot
// be assumed is never mistaken for a role that lacks a permission.
func (r *region) authenticate(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := r.credentials.Retrieve(ctx)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		err = fmt.Errorf("%w for AWS: %w", fleet.ErrCredentials, err)
		r.observe(fleet.Call{API: "aws", Err: err})
	}
	return err
}
