// Package gcp is Google's side: it looks up and deletes Compute Engine VMs for
// the controller, and reads the metadata server's notices for the agent. It
// knows nothing of Kubernetes, calendars or budgets, and never decides whether
// a VM should go.
package gcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	compute "cloud.google.com/go/compute/apiv1"
	"cloud.google.com/go/compute/apiv1/computepb"
	"github.com/googleapis/gax-go/v2"
	"google.golang.org/api/option"

	"node-recycler/internal/fleet"
)

const (
	googleEndpoint = "https://compute.googleapis.com"
	requestTimeout = 30 * time.Second
)

// Options configure a Cloud. The zero value talks to Google.
type Options struct {
	// Endpoint is a scheme and a host. Plain http is sent no credentials.
	Endpoint string
	// Observe, if set, is told of every request, from any goroutine.
	Observe func(fleet.Call)
}

// Cloud is Compute Engine. It is safe for concurrent use. It makes one attempt
// at each request, and leaves backing off to its caller.
type Cloud struct {
	observe func(fleet.Call)
	timeout time.Duration
	session *session
}

// New returns a Cloud that contacts nothing, and looks for no credentials,
// until it is first used.
func New(opts Options) *Cloud {
	if opts.Endpoint == "" {
		opts.Endpoint = googleEndpoint
	}
	if opts.Observe == nil {
		opts.Observe = func(fleet.Call) {}
	}
	return &Cloud{
		observe: opts.Observe,
		timeout: requestTimeout,
		session: &session{endpoint: opts.Endpoint, network: sync.OnceValue(newNetwork)},
	}
}

// Lookup returns the VM that has the node's name now.
func (c *Cloud) Lookup(ctx context.Context, n *fleet.Node) (fleet.VM, error) {
	ref, err := parseProviderID(n.ProviderID)
	if err != nil {
		return fleet.VM{}, err
	}
	return c.get(ctx, ref)
}

func (c *Cloud) get(ctx context.Context, ref vmRef) (fleet.VM, error) {
	instance, err := call(ctx, c, compute.NewInstancesRESTClient, instanceFields,
		func(ctx context.Context, api *compute.InstancesClient) (*computepb.Instance, error) {
			return api.Get(ctx, &computepb.GetInstanceRequest{Project: ref.project, Zone: ref.zone, Instance: ref.name}, noRetry())
		})
	if err != nil {
		return fleet.VM{}, fmt.Errorf("get VM %s: %w", ref, err)
	}
	return toVM(ref, instance)
}

// GroupSize returns the target size of a managed instance group.
func (c *Cloud) GroupSize(ctx context.Context, group string) (int, error) {
	ref, ok := parseGroup(group)
	if !ok {
		return 0, fmt.Errorf("%w: %q is not a managed instance group", fleet.ErrRefused, group)
	}
	manager, err := c.getGroup(ctx, ref)
	if err == nil && manager.TargetSize == nil {
		// Read as 0, this would pass for a group that has been scaled down.
		err = errors.New("the answer has no targetSize")
	}
	if err != nil {
		return 0, fmt.Errorf("get instance group %s: %w", ref.name, err)
	}
	return int(manager.GetTargetSize()), nil
}

func (c *Cloud) getGroup(ctx context.Context, ref groupRef) (*computepb.InstanceGroupManager, error) {
	const fields = "targetSize"
	if ref.regional {
		return call(ctx, c, compute.NewRegionInstanceGroupManagersRESTClient, fields,
			func(ctx context.Context, api *compute.RegionInstanceGroupManagersClient) (*computepb.InstanceGroupManager, error) {
				return api.Get(ctx, &computepb.GetRegionInstanceGroupManagerRequest{Project: ref.project, Region: ref.location, InstanceGroupManager: ref.name}, noRetry())
			})
	}
	return call(ctx, c, compute.NewInstanceGroupManagersRESTClient, fields,
		func(ctx context.Context, api *compute.InstanceGroupManagersClient) (*computepb.InstanceGroupManager, error) {
			return api.Get(ctx, &computepb.GetInstanceGroupManagerRequest{Project: ref.project, Zone: ref.location, InstanceGroupManager: ref.name}, noRetry())
		})
}

// call makes one request: bounded in time, observed, and with a typed error.
// The SDK's client is built for this request alone, which is the only way to
// tie a list to a context. That is cheap, as connections and tokens are shared.
func call[API, Result any](
	ctx context.Context, c *Cloud,
	newAPI func(context.Context, ...option.ClientOption) (API, error),
	fields string,
	send func(context.Context, API) (Result, error),
) (result Result, err error) {
	if err := ctx.Err(); err != nil {
		return result, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	defer func() { c.settle(err) }()

	transport, err := c.session.transport(ctx)
	if err != nil {
		return result, err
	}
	api, err := newAPI(ctx, option.WithEndpoint(c.session.endpoint), option.WithHTTPClient(&http.Client{
		Transport:     &exchange{ctx: ctx, fields: fields, next: transport},
		CheckRedirect: refuseRedirect,
	}))
	if err != nil {
		return result, fmt.Errorf("set up the Compute client: %w", err)
	}
	result, err = send(ctx, api)
	return result, classify(err)
}

// settle draws the consequences of how a request ended.
func (c *Cloud) settle(err error) {
	switch {
	case errors.Is(err, context.Canceled):
		return // says nothing about the API
	case errors.Is(err, fleet.ErrGone):
		err = nil
	case errors.Is(err, fleet.ErrCredentials):
		c.session.forget()
	}
	c.observe(fleet.Call{API: "gce", Err: err})
}

// noRetry turns off the SDK's own retries, which go on for ten minutes.
func noRetry() gax.CallOption { return gax.WithRetry(nil) }
