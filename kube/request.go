package kube

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"node-recycler/internal/backoff"
	"node-recycler/internal/fleet"
)

const (
	// requestTimeout bounds a request, with any waits that Retry-After asks for.
	// It also bounds the wait for a slot.
	requestTimeout = 15 * time.Second
	// pageSize keeps about a megabyte of full Nodes or pods in memory at a time.
	pageSize = 100
	// largePageSize is for small objects, for all of one node's pods at once, and for lists that a drain waits for.
	largePageSize = 500
	// conflictTries is how often an update is tried when it conflicts with another.
	conflictTries = 10
)

// Do makes one request once the limiter has room for it. Its error begins with
// what, and wraps one of package fleet's if any applies.
func (c *Client) Do(ctx context.Context, what string, request func(context.Context) error) error {
	waiting, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	defer c.limiter.acquire(waiting)()
	if err := waiting.Err(); err != nil {
		return c.recordResult(ctx, what, fmt.Errorf("wait for earlier requests: %w", err))
	}
	return c.doNow(ctx, what, request)
}

// doNow is Do without the limiter.
func (c *Client) doNow(ctx context.Context, what string, request func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.recordResult(ctx, what, request(bounded))
}

// Fetch is Do for a request with a result.
func Fetch[T any](ctx context.Context, c *Client, what string, request func(context.Context) (T, error)) (T, error) {
	var result T
	err := c.Do(ctx, what, func(ctx context.Context) (err error) {
		result, err = request(ctx)
		return err
	})
	return result, err
}

// get is Fetch for the Get method of a typed client.
func get[T any](ctx context.Context, c *Client, what string, method func(context.Context, string, metav1.GetOptions) (T, error), name string) (T, error) {
	return Fetch(ctx, c, what, func(ctx context.Context) (T, error) { return method(ctx, name, metav1.GetOptions{}) })
}

// send is Fetch for a request that is already built.
func send[T runtime.Object](ctx context.Context, c *Client, what string, request *rest.Request) (T, error) {
	return Fetch(ctx, c, what, func(ctx context.Context) (T, error) {
		reply, err := request.Do(ctx).Get()
		object, ok := reply.(T)
		if err == nil && !ok {
			err = fmt.Errorf("the reply is an unexpected %T", reply)
		}
		return object, err
	})
}

// once stops client-go from repeating a request after a Retry-After. It is for
// disruptive requests, before each of which the controller checks the clock.
func once(request *rest.Request) *rest.Request { return request.MaxRetries(0) }

// recordResult reports the result of a request to Options.Observe, and wraps its error.
func (c *Client) recordResult(ctx context.Context, what string, err error) error {
	if err != nil {
		if kind := errorKind(err); kind != nil {
			err = fmt.Errorf("%w: %w", kind, err)
		}
		err = fmt.Errorf("%s: %w", what, err)
	}
	var blocked *fleet.BlockedError
	switch {
	case err == nil, errors.Is(err, fleet.ErrGone), errors.Is(err, fleet.ErrConflict), errors.As(err, &blocked), expired(err):
		c.observe(fleet.Call{API: "kubernetes"})
	case errors.Is(ctx.Err(), context.Canceled):
		// We cancelled the request, so its failure says nothing about the server.
		return err
	default:
		c.observe(fleet.Call{API: "kubernetes", Err: err})
	}
	return err
}

func errorKind(err error) error {
	switch {
	// A 404 without a Status comes from a proxy, and says nothing about the object.
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err):
		return fleet.ErrGone
	case apierrors.IsConflict(err), apierrors.IsAlreadyExists(err):
		return fleet.ErrConflict
	case apierrors.IsForbidden(err):
		return fleet.ErrDenied
	case apierrors.IsUnauthorized(err):
		return fleet.ErrCredentials
	case apierrors.IsTooManyRequests(err):
		return fleet.ErrRateLimited
	case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsRequestEntityTooLargeError(err):
		return fleet.ErrRefused
	}
	return nil
}

// expired reports whether the server no longer has the version we asked for.
func expired(err error) bool { return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) }

// EachPage reads one consistent list, a page at a time.
func EachPage[L metav1.ListInterface](ctx context.Context, c *Client, what string, opts metav1.ListOptions,
	list func(context.Context, metav1.ListOptions) (L, error), visit func(L),
) error {
	if opts.Limit == 0 {
		opts.Limit = pageSize
	}
	for {
		page, err := Fetch(ctx, c, what, func(ctx context.Context) (L, error) { return list(ctx, opts) })
		if err != nil {
			return err
		}
		visit(page) // It may clear the page's continue token, to end the list.
		opts.Continue = page.GetContinue()
		if opts.Continue == "" {
			return nil
		}
		opts.ResourceVersion = "" // the token has it, and both at once are refused
	}
}

// OnConflict calls update again for as long as it fails with fleet.ErrConflict.
func OnConflict(ctx context.Context, update func() error) error {
	delay := backoff.Backoff{First: 5 * time.Millisecond, Max: 400 * time.Millisecond}
	for tries := 1; ; tries++ {
		err := update()
		if !errors.Is(err, fleet.ErrConflict) || tries == conflictTries || !delay.Wait(ctx, tries) {
			return err
		}
	}
}
