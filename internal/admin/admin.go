// Package admin owns what an operator's commands do to a cluster: find the
// controller, pause it, ask it to recycle a node, clean up after it, and check its
// permissions. It must not know the command line or call any cloud, and prints nothing.
package admin

import (
	"cmp"
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
	"node-recycler/kube"
)

const pollInterval = 250 * time.Millisecond

// Client is a kube.Client with what the commands and the checks need.
type Client struct {
	*kube.Client
	// Settings decide which permissions are checked, and where START_FIRST is on.
	Settings *plan.Settings

	mostSurveyedNodes int
}

// New returns a Client with the credentials of client. It contacts nothing.
func New(client *kube.Client) Client {
	return Client{client, &plan.Settings{}, mostSurveyedNodes()}
}

var errTimedOut = errors.New("timed out")

// poll calls done until it returns true, and retries every error but ErrDenied.
// After timeout it returns the error of the last call, or else errTimedOut.
func poll(ctx context.Context, timeout time.Duration, done func(context.Context) (bool, error)) error {
	last := errTimedOut
	err := wait.PollUntilContextTimeout(ctx, pollInterval, timeout, true, func(ctx context.Context) (bool, error) {
		yes, err := done(ctx)
		if errors.Is(err, fleet.ErrDenied) {
			return false, err
		}
		if ctx.Err() == nil {
			last = cmp.Or(err, errTimedOut)
		}
		return yes && err == nil, nil
	})
	if wait.Interrupted(err) {
		return cmp.Or(ctx.Err(), last)
	}
	return err
}

func goneOrDenied(err error) bool {
	return errors.Is(err, fleet.ErrGone) || errors.Is(err, fleet.ErrDenied)
}
