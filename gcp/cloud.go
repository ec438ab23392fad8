// Package gcp is the Provider for Google Cloud. It owns GKE's labels, the look-up and deletion
// of Compute Engine VMs, adding a VM to a group, and the notices of the metadata server. It must
// not know a Kubernetes client, calendars or budgets, and it never decides whether a VM should
// be added or deleted.
package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/googleapis/gax-go/v2"
	"github.com/googleapis/gax-go/v2/callctx"

	"node-recycler/internal/fleet"
)

const (
	googleEndpoint = "https://compute.googleapis.com"
	requestTimeout = 30 * time.Second
)

// Options configure a Cloud. The zero value talks to Google.
type Options struct {
	// Endpoint is a scheme and a host. No credentials are sent over plain http.
	Endpoint string
	// Surge has Check report on the permission that adding a VM to a group needs, if it returns true for the node. It may be nil.
	Surge func(*fleet.Node) bool
	// Observe, if set, is called after every request, from any goroutine.
	Observe func(fleet.Call)
}

// Cloud is Compute Engine. It is safe for concurrent use. It makes one attempt
// at each request, and leaves backing off to its caller.
type Cloud struct {
	observe func(fleet.Call)
	surge   func(*fleet.Node) bool
	timeout time.Duration
	session session

	mu       sync.Mutex
	policies map[groupRef]groupPolicy
}

// New returns a Cloud that contacts nothing, and looks for no credentials,
// until it is first used.
func New(opts Options) *Cloud {
	if opts.Observe == nil {
		opts.Observe = func(fleet.Call) {}
	}
	c := &Cloud{observe: opts.Observe, surge: opts.Surge, timeout: requestTimeout, policies: map[groupRef]groupPolicy{}}
	c.session.endpoint, c.session.network = cmp.Or(opts.Endpoint, googleEndpoint), newTransport()
	c.session.metadataHost = defaultMetadataHost
	c.session.reset()
	return c
}

// Lookup returns the VM that has the node's name now.
func (c *Cloud) Lookup(ctx context.Context, n *fleet.Node) (fleet.VM, error) {
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return fleet.VM{}, err
	}
	vm, err := c.get(ctx, ref)
	return c.withGroupPolicy(ctx, n, vm, err)
}

func (c *Cloud) get(ctx context.Context, ref vmRef) (fleet.VM, error) {
	instance, err := call(ctx, c, instanceFields, func(ctx context.Context, api *clients) (*computepb.Instance, error) {
		return api.instances.Get(ctx, &computepb.GetInstanceRequest{Project: ref.project, Zone: ref.zone, Instance: ref.name}, noRetry())
	})
	if err != nil {
		return fleet.VM{}, fmt.Errorf("get VM %s: %w", ref, err)
	}
	return toVM(ref, instance)
}

// call makes one request with a timeout, reports it to Observe, and classifies its error.
// fields is the field mask of the response, or "" for all fields. send is called with a token
// already fetched.
func call[Result any](ctx context.Context, c *Cloud, fields string, send func(context.Context, *clients) (Result, error)) (result Result, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	api, err := c.session.connect(ctx)
	if err == nil {
		if fields != "" {
			ctx = callctx.SetHeaders(ctx, callctx.XGoogFieldMaskHeader, fields)
		}
		result, err = send(ctx, api)
	}
	if notSent, ok := errors.AsType[notSentError](err); ok {
		return result, notSent.error
	}
	err = classify(err)
	if errors.Is(err, fleet.ErrCredentials) {
		c.session.reset()
	}
	if !errors.Is(err, context.Canceled) { // a request that we cancelled says nothing about the API
		c.observe(fleet.Call{API: "gce", Err: fleet.IgnoreGone(err)})
	}
	return result, err
}

// notSentError is how a send function tells call that it decided not to send its request.
type notSentError struct{ error }

// noRetry turns off the SDK's own retries, which go on for ten minutes.
func noRetry() gax.CallOption { return gax.WithRetry(nil) }
