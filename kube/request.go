package kube

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

const (
	// requestTimeout bounds a request, with any waits that Retry-After asks for.
	requestTimeout = 15 * time.Second
	// pageSize keeps about a megabyte of full Nodes or pods in memory at a time.
	pageSize = 100
	// conflictTries is how often a read-change-write is tried.
	conflictTries = 10
	// maxInFlight bounds all requests but watches and the lease's. The API server
	// queues one account's requests together, so more would make the lease wait
	// until it is lost. It is above what the killer allows work that can wait.
	maxInFlight = 96
)

// Do makes one request, bounded in time. Its error begins with what, and wraps
// one of package fleet's if any applies. The wait counts against the request's time, so that
// nothing is sent long after it was decided on.
func (c *Client) Do(ctx context.Context, what string, send func(context.Context) error) error {
	return c.doNow(ctx, what, func(ctx context.Context) error {
		select {
		case c.inFlight <- struct{}{}:
			defer func() { <-c.inFlight }()
			return send(ctx)
		case <-ctx.Done():
			return fmt.Errorf("wait for earlier requests: %w", ctx.Err())
		}
	})
}

// doNow makes one request: bounded in time, observed, and with a typed error
// that begins with what.
func (c *Client) doNow(ctx context.Context, what string, send func(context.Context) error) error {
	bounded, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return c.settle(ctx, what, send(bounded))
}

// Fetch is Do for a request with a result.
func Fetch[T any](ctx context.Context, c *Client, what string, send func(context.Context) (T, error)) (T, error) {
	var result T
	err := c.Do(ctx, what, func(ctx context.Context) (err error) {
		result, err = send(ctx)
		return err
	})
	return result, err
}

// settle types and observes the outcome of a request made under ctx.
func (c *Client) settle(ctx context.Context, what string, err error) error {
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
		// We hung up, which says nothing about the server.
	default:
		c.observe(fleet.Call{API: "kubernetes", Err: err})
	}
	return err
}

func errorKind(err error) error {
	switch {
	case apierrors.IsNotFound(err):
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
		visit(page)
		if opts.Continue = page.GetContinue(); opts.Continue == "" {
			return nil
		}
		opts.ResourceVersion = "" // the token has it, and both at once are refused
	}
}

// onConflict repeats a read-change-write for as long as it loses races.
func onConflict(ctx context.Context, try func() error) error {
	for n := 1; ; n++ {
		err := try()
		if !errors.Is(err, fleet.ErrConflict) || n == conflictTries {
			return err
		}
		if !sleep(ctx, rand.N(time.Duration(n*n)*5*time.Millisecond)) {
			return err
		}
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func ignoreGone(err error) error {
	if errors.Is(err, fleet.ErrGone) {
		return nil
	}
	return err
}

// Parallel calls request for 0 to n-1, and returns when all the calls have.
func (c *Client) Parallel(ctx context.Context, n int, request func(context.Context, int)) {
	var calls sync.WaitGroup
	for i := range n {
		calls.Go(func() { request(ctx, i) })
	}
	calls.Wait()
}
