package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/kube"
)

const (
	pollInterval = 250 * time.Millisecond
	// defaultPatience outlasts a change of leader.
	defaultPatience = 30 * time.Second
)

// remote is a cluster as a command sees it from outside the controller.
type remote struct {
	*kube.Client // aimed at the controller's namespace
	// cfg has the controller's settings, where none were given here.
	cfg        *config.Config
	controller kube.Controller
	// absent says why no controller was found; nil if one was.
	absent error
}

// connect looks for the controller. It is no error if there is none to be seen.
func (a *app) connect(ctx context.Context, cfg *config.Config) (*remote, error) {
	client, err := controller.Connect(cfg, nil, nil)
	if err != nil {
		return nil, err
	}
	r := &remote{Client: client, cfg: cfg}
	r.controller, err = client.FindController(ctx, cmp.Or(cfg.Namespace, cfg.PodNamespace))
	switch {
	case errors.Is(err, kube.ErrNoController), errors.Is(err, fleet.ErrDenied):
		r.absent = err
		return r, nil
	case errors.Is(err, kube.ErrSeveralControllers):
		return nil, input.Invalid(err)
	case err != nil:
		return nil, fmt.Errorf(`cannot use the cluster at %s: %w; "kubectl get nodes" must work with the same kubeconfig and context`, client.Host(), err)
	}
	// Settings that cannot be read must not stand in the way of a pause.
	if published, err := cfg.Over(r.controller.Settings); err == nil {
		r.cfg = published
	} else {
		a.warn("the controller's settings are left out, so what is said here may differ from what it does: " + err.Error())
	}
	r.cfg.Plan.Installation = r.controller.Namespace
	r.Client = client.In(r.controller.Namespace).WithReader(controller.NodeReader(r.cfg))
	return r, nil
}

// connectToController is connect for a command that has no use without one.
func (a *app) connectToController(ctx context.Context, cfg *config.Config) (*remote, error) {
	if cfg.DryRun {
		return nil, input.Errorf("DRY_RUN is set, and this command has no dry run; unset it, or pass --dry-run=false")
	}
	r, err := a.connect(ctx, cfg)
	if err != nil {
		return nil, err
	}
	return r, r.absent
}

// leaderless reports whether the Lease shows that no controller is acting.
func (r *remote) leaderless() bool {
	return r.absent == nil && !r.controller.Live && !r.controller.NoLease
}

func (r *remote) snapshot(ctx context.Context) (fleet.Snapshot, error) {
	if r.absent == nil {
		return r.ReadSnapshot(ctx)
	}
	nodes, err := r.ListNodes(ctx)
	return fleet.Snapshot{Nodes: nodes}, err
}

// unanswered explains an await for the controller that has failed.
func (r *remote) unanswered(err error, patience time.Duration) error {
	switch {
	case errors.Is(err, context.Canceled):
		return errors.New("the wait for the controller was interrupted")
	case !errors.Is(err, errTimedOut):
		return err
	}
	return fmt.Errorf("the controller did not acknowledge it within %s (is it running, and not in a dry run? kubectl -n %s get pods)",
		input.FormatDuration(patience), r.Namespace())
}

var errTimedOut = errors.New("timed out")

// await asks until the answer is yes. When patience runs out it returns the
// last error, or errTimedOut if the last answer was simply no.
func await(ctx context.Context, patience time.Duration, ask func(context.Context) (bool, error)) error {
	bounded, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	last := errTimedOut
	for {
		yes, err := ask(bounded)
		switch {
		case err == nil && yes:
			return nil
		case errors.Is(err, fleet.ErrDenied):
			return err
		case bounded.Err() == nil:
			last = cmp.Or(err, errTimedOut)
		}
		select {
		case <-bounded.Done():
			return cmp.Or(ctx.Err(), last)
		case <-time.After(pollInterval):
		}
	}
}

// durationFlag is a positive duration, typed as the settings' are.
type durationFlag time.Duration

func (d *durationFlag) Type() string   { return "duration" }
func (d *durationFlag) String() string { return input.FormatDuration(time.Duration(*d)) }

func (d *durationFlag) Set(text string) error {
	value, err := input.Duration(text)
	if err == nil && value == 0 {
		err = errors.New("write more than 0, or leave the flag out")
	}
	*d = durationFlag(value)
	return err
}

func addPatience(flags *pflag.FlagSet, patience *time.Duration) {
	*patience = defaultPatience
	flags.Var((*durationFlag)(patience), "timeout", "how long to wait for the controller to acknowledge")
}
