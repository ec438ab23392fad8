package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

type recycleOptions struct {
	now, wait, cancel bool
	patience          time.Duration
}

func (a *app) recycleCommand() *cobra.Command {
	var o recycleOptions
	return a.build(command{
		use: "recycle NODE", heading: steerCommands,
		short: "Retire one node, at the first allowed time or now",
		long: `Ask the controller to drain a managed node and delete its VM, at the first allowed
time within the pool's budget. A pause holds it back, even with --now.

Unless the controller acknowledges the request, it is withdrawn.`,
		example: `  node-recycler recycle gke-prod-batch-1a2b --now --wait
  node-recycler recycle gke-prod-batch-1a2b --cancel`,
		flags: func(f *pflag.FlagSet) {
			f.BoolVar(&o.now, "now", false, "start at once, whatever the windows and MAX_UNAVAILABLE say")
			f.BoolVar(&o.wait, "wait", false, "show progress until the node is gone")
			f.BoolVar(&o.cancel, "cancel", false, "withdraw the request, and stop its drain")
			addPatience(f, &o.patience)
		},
		groups: []config.Group{config.Cluster},
		args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) != 1 || nodeName(args[0]) == "":
				return errors.New(`recycle takes the name of one node; "node-recycler plan" lists them`)
			case o.cancel && o.now:
				return errors.New("--cancel and --now contradict each other; pass one")
			}
			return nil
		},
		run: func(ctx context.Context, cfg *config.Config, args []string) error {
			return a.recycle(ctx, cfg, nodeName(args[0]), o)
		},
	})
}

// nodeName also takes what "kubectl get nodes -o name" prints.
func nodeName(arg string) string {
	return strings.TrimPrefix(strings.ToLower(input.Trim(arg)), "node/")
}

func (a *app) recycle(ctx context.Context, cfg *config.Config, name string, o recycleOptions) error {
	r, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	snapshot, err := r.snapshot(ctx)
	if err != nil {
		return err
	}
	i, err := findNode(snapshot.Nodes, name)
	if err != nil {
		return err
	}
	watch := &recycling{node: snapshot.Nodes[i], known: snapshot.Ledger.Recent}
	if o.cancel {
		return a.cancelRecycle(ctx, r, watch, o.patience)
	}

	now := a.now()
	text, err := fleet.EncodeRequest(o.now, now)
	if err != nil {
		return err
	}
	watch.request = fleet.Request{ID: text, Now: o.now, At: now}
	outlook, err := recycleOutlook(r.cfg, snapshot, i, watch.request)
	if err != nil {
		return err
	}
	if err := r.request(ctx, watch, o.patience); err != nil {
		return err
	}
	printf(a.stdout, "%s\n", safe(outlook))
	if !o.wait {
		return nil
	}
	return a.follow(ctx, r, watch, o.patience)
}

func findNode(nodes []*fleet.Node, name string) (int, error) {
	var names []string
	for _, n := range nodes {
		names = append(names, n.Name)
	}
	if i := slices.Index(names, name); i >= 0 {
		return i, nil
	}
	if nearest := input.Nearest(name, names); nearest != "" {
		return 0, fmt.Errorf("there is no node %s; did you mean %q?", input.Quote(name), nearest)
	}
	return 0, fmt.Errorf(`there is no node %s; "node-recycler plan" lists them`, input.Quote(name))
}

// recycleOutlook says when the request for node i would start, or why never.
func recycleOutlook(cfg *config.Config, snapshot fleet.Snapshot, i int, request fleet.Request) (string, error) {
	n := *snapshot.Nodes[i]
	switch {
	case !n.Scope.Filtered:
		return "", fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not pass FILTERS", n.Name)
	case !n.Scope.Managed:
		return "", fmt.Errorf("%s is not managed, so its VM may not be deleted: it does not match NODE_SELECTOR", n.Name)
	case n.DoNotDisrupt:
		return "", fmt.Errorf("%s is marked do-not-disrupt; first remove its annotation or label %s (or karpenter.sh/do-not-disrupt)", n.Name, fleet.DoNotDisrupt)
	}
	if !n.KnowsVM() && !n.Retiring() {
		// Else the planner would drop the request as one for the VM before.
		n = *n.WithVM(n.AssumedVM())
	}
	n.Request = request
	snapshot.Nodes = slices.Clone(snapshot.Nodes)
	snapshot.Nodes[i] = &n

	e, zone := plan.Preview(&cfg.Plan, snapshot, request.At).Entries[i], cfg.Location()
	switch steering := snapshot.Ledger.Steering; {
	case e.Missed && !request.Now:
		return "", fmt.Errorf("%s would not be recycled before the cloud takes it on %s (%s); --now goes outside the windows", n.Name, moment(e.Deadline, zone), e.Note)
	case e.Start.IsZero():
		return "", fmt.Errorf("%s would not be recycled: %s", n.Name, e.Note)
	case steering.PausedAt(request.At):
		return fmt.Sprintf(`%s will be recycled, but not yet: the controller is paused %s. "node-recycler resume" ends that.`, n.Name, describePause(steering, zone)), nil
	case e.StartNow:
		return n.Name + " is being recycled now.", nil
	case e.Start.After(request.At):
		return fmt.Sprintf("%s will be recycled on %s, in %s (%s). --now would not wait for a window.",
			n.Name, moment(e.Start, zone), roughly(e.Start.Sub(request.At)), e.Note), nil
	}
	return fmt.Sprintf("%s will be recycled (%s).", n.Name, e.Note), nil
}

// request stores the request, and takes it back unless it is acknowledged: left
// alone, it would delete a VM whenever a controller next ran.
func (r *remote) request(ctx context.Context, w *recycling, patience time.Duration) error {
	err := r.SetRequest(ctx, w.node.Name, w.request.ID)
	if errors.Is(err, fleet.ErrDenied) || errors.Is(err, fleet.ErrGone) {
		return err
	}
	if err == nil {
		err = await(ctx, patience, func(ctx context.Context) (bool, error) {
			n, ledger, err := r.look(ctx, w.node)
			return w.acknowledged(n, ledger), err
		})
	}
	if err == nil {
		return nil
	}

	why := r.unanswered(err, patience)
	ctx = context.WithoutCancel(ctx)
	n, err := r.sameNode(ctx, w.node)
	if n != nil && n.Request.ID == w.request.ID {
		err = r.SetRequest(ctx, n.Name, w.node.Request.ID)
	}
	switch {
	case err != nil:
		return fmt.Errorf("the request may still stand: %w, and withdrawing it failed (%w); run: node-recycler recycle %s --cancel", why, err, w.node.Name)
	case w.node.Request.ID != "":
		return fmt.Errorf("the request is withdrawn, and the earlier one for %s stands: %w", w.node.Name, why)
	}
	return fmt.Errorf("the request for %s is withdrawn: %w", w.node.Name, why)
}

func (a *app) cancelRecycle(ctx context.Context, r *remote, w *recycling, patience time.Duration) error {
	name := w.node.Name
	switch {
	case w.node.Phase() == fleet.Releasing:
		return fmt.Errorf("it is too late to cancel: the VM of %s is being deleted", name)
	case w.node.Request.ID == "":
		printf(a.stdout, "Nobody has asked to recycle %s. To stop a retirement that has another cause, use pause.\n", name)
		return nil
	}
	if err := r.SetRequest(ctx, name, ""); err != nil {
		return err
	}
	var n *fleet.Node
	err := await(ctx, patience, func(ctx context.Context) (_ bool, err error) {
		n, err = r.sameNode(ctx, w.node)
		draining := n != nil && n.Retiring() && n.State.Retirement.Kind == fleet.Manual
		return n == nil || n.Phase() == fleet.Releasing || n.State.AckedRequest == "" && !draining, err
	})
	switch {
	case err != nil:
		return fmt.Errorf("the request is withdrawn, but %w", r.unanswered(err, patience))
	case n == nil || n.Phase() == fleet.Releasing:
		return fmt.Errorf("it was too late to cancel: %s had been drained, and its deletion had begun", name)
	case n.Retiring():
		printf(a.stdout, "The request is withdrawn, but %s is still retiring, for %s.\n", name, safe(string(n.State.Retirement.Kind)))
	default:
		printf(a.stdout, "The request to recycle %s is withdrawn.\n", name)
	}
	return nil
}
