package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
)

type recycleOptions struct {
	admin.Selection
	now, force, yes, wait, cancel bool
	gap, timeout                  time.Duration
	createdBefore                 timeFlag
}

func (a *app) recycleCommand() *cobra.Command {
	var o recycleOptions
	cmd := &cobra.Command{
		Use: "recycle NODE...", GroupID: controlCommands,
		Short: "Retire nodes, at the first allowed time or now",
		Long: `Ask the controller to drain managed nodes and delete their VMs, at the first allowed
time and in turn, within each pool's budget. Only --now --force goes ahead during a pause.

With a fixed time in --created-before, the same command can be run again until
nothing is left: it recycles no new VM, and disturbs no drain.

If the controller does not acknowledge a request, the request is withdrawn.`,
		Example: `  node-recycler recycle --pool batch --wait
  node-recycler recycle -l app=kafka --created-before "2027-03-01 09:00" --gap 30m
  node-recycler recycle gke-prod-batch-1a2b --now --force
  node-recycler recycle -l topology.kubernetes.io/zone=europe-west1-b --cancel`,
		Args: func(_ *cobra.Command, args []string) error { return o.setArgs(args) },
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.recycle(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.StringVarP(&o.Selector, "selector", "l", "", "recycle the nodes that match this label `selector`")
	f.StringVar(&o.Pool, "pool", "", "recycle the nodes of the pool with this `name`")
	f.Var(&o.createdBefore, "created-before", "recycle only the VMs that started before this time, such as \"2027-03-01 09:00\"")
	f.Var((*durationFlag)(&o.gap), "gap", "recycle one node at a time, and wait this long after each has been replaced")
	f.BoolVar(&o.now, "now", false, "start at once, whatever the windows and MAX_UNAVAILABLE say, and without waiting for room")
	f.BoolVar(&o.force, "force", false, "ignore do-not-disrupt marks, destroy the data on local volumes, and delete the pods that stay blocked, in time to stop within DRAIN_TIMEOUT")
	f.BoolVarP(&o.yes, "yes", "y", false, "do not ask before --now or --force applies to several nodes")
	f.BoolVar(&o.wait, "wait", false, "show progress until the nodes are gone")
	f.BoolVar(&o.cancel, "cancel", false, "withdraw the requests, and stop their drains")
	addTimeout(f, &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (o *recycleOptions) setArgs(args []string) error {
	o.Selector, o.Pool = input.Trim(o.Selector), input.Trim(o.Pool)
	for _, arg := range args {
		o.Names = append(o.Names, nodeName(arg))
	}
	ways := slices.DeleteFunc([]bool{len(args) > 0, o.Selector != "", o.Pool != ""}, func(given bool) bool { return !given })
	switch _, err := labels.Parse(o.Selector); {
	case len(ways) != 1 || slices.Contains(o.Names, ""):
		return errors.New(`recycle takes the names of nodes, or -l, or --pool; "node-recycler plan" lists the nodes`)
	case err != nil:
		return fmt.Errorf(`-l: %w; write a label selector such as "team=shop"`, err)
	case o.cancel && (o.now || o.force):
		return errors.New("--cancel and --now or --force contradict each other; pass one")
	case o.cancel && (o.gap > 0 || o.createdBefore != ""):
		return errors.New("--cancel withdraws every request for these nodes; leave out --gap and --created-before")
	case o.now && o.gap > 0:
		return errors.New("--now starts all nodes at once, and --gap starts them one at a time; pass one")
	case o.gap > fleet.MaxGap:
		return fmt.Errorf("--gap is longer than the limit of %s; shorten it", input.FormatDuration(fleet.MaxGap))
	}
	return nil
}

// nodeName also accepts what "kubectl get nodes -o name" prints.
func nodeName(arg string) string {
	return strings.TrimPrefix(strings.ToLower(input.Trim(arg)), "node/")
}

func (a *app) recycle(ctx context.Context, cfg *config.Config, o recycleOptions) error {
	// Refuse a malformed time before contacting the cluster, whose time zone is not known yet.
	if _, err := a.parseTime(time.UTC, "--created-before", string(o.createdBefore)); err != nil {
		return err
	}
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	now, zone := a.now(), in.Config.Location()
	o.CreatedBefore, err = a.readCreatedBefore(o.createdBefore, zone)
	if err != nil {
		return err
	}
	batch, err := in.Select(ctx, o.Selection, o.timeout)
	if err != nil {
		return err
	}
	if o.cancel {
		return a.cancelRecycle(ctx, batch, len(o.Names) > 0)
	}
	for _, why := range batch.Missing {
		a.warn("taken to be recycled already: " + why.Error())
	}
	if len(batch.Nodes) == 0 {
		printf(a.stdout, "Nothing is left to recycle: none of these nodes has a VM that started before %s.\n", input.FormatTime(o.CreatedBefore, zone))
		return nil
	}
	if err := batch.Preview(fleet.Request{Now: o.now, Force: o.force, Gap: o.gap, At: now}); err != nil {
		return err
	}
	a.warnSkipped(batch)
	a.warnOfLostGap(batch, o.gap)
	if err := a.confirm(ctx, batch, o); err != nil {
		return err
	}
	if err := batch.Request(ctx); err != nil {
		return err
	}
	a.warnSkipped(batch)
	a.printBatch(batch, o.CreatedBefore, now, zone)
	if !o.wait {
		return nil
	}
	return batch.Follow(ctx, a.now, func(node, progress string, recycled int) {
		if len(batch.Nodes) > 1 {
			progress = fmt.Sprintf("[%d/%d] %s: %s", recycled, len(batch.Nodes), node, progress)
		}
		printf(a.stdout, "%s  %s\n", a.now().In(zone).Format(time.TimeOnly), escape(progress))
	})
}

// readCreatedBefore returns the zero time if the flag is not given.
func (a *app) readCreatedBefore(flag timeFlag, zone *time.Location) (time.Time, error) {
	if flag == "" {
		return time.Time{}, nil
	}
	t, err := a.parseTime(zone, "--created-before", string(flag))
	if err != nil {
		return t, err
	}
	if t.After(a.now()) {
		return t, input.Errorf(`--created-before %s is in the future, so new VMs would count as old; give a date and a time that have passed, or "now"`, input.FormatTime(t, zone))
	}
	if !input.IsFixedTime(string(flag), zone) {
		a.warn(fmt.Sprintf("--created-before %s will mean a later time when you run this again, so new VMs could be recycled; pass --created-before %s then",
			input.Quote(string(flag)), t.In(zone).Format(time.RFC3339)))
	}
	return t, nil
}

// printBatch says what will happen to each node, and when a roll should end.
func (a *app) printBatch(batch *admin.Batch, createdBefore, now time.Time, zone *time.Location) {
	if batch.Newer > 0 {
		printf(a.stdout, "Leaving out %s whose VM did not start before %s.\n", plural(batch.Newer, "node"), input.FormatTime(createdBefore, zone))
	}
	for _, r := range batch.Nodes {
		printf(a.stdout, "%s\n", escape(describeStart(r.Expected, now, zone)))
	}
	if batch.Roll.Left > 0 {
		printf(a.stdout, "%s\n", report.DescribeRoll(batch.Roll, zone))
	}
}

// warnSkipped warns of the nodes that were skipped since it was last called.
func (a *app) warnSkipped(batch *admin.Batch) {
	for _, why := range batch.Skipped {
		a.warn("skipped: " + why.Error())
	}
	batch.Skipped = nil
}

// warnOfLostGap warns if the new request replaces requests that have a longer gap.
func (a *app) warnOfLostGap(batch *admin.Batch, gap time.Duration) {
	var count int
	var longest time.Duration
	for _, r := range batch.Nodes {
		if !r.Unchanged && r.Node.Request.Gap > gap {
			count, longest = count+1, max(longest, r.Node.Request.Gap)
		}
	}
	if count == 0 {
		return
	}
	earlier, nodes := input.FormatDuration(longest), plural(count, "node")
	change := fmt.Sprintf("removes the gap of %s from %s", earlier, nodes)
	if gap > 0 {
		change = fmt.Sprintf("shortens the gap of %s to %s for %s", earlier, input.FormatDuration(gap), nodes)
	}
	a.warn(fmt.Sprintf("this command %s; to keep that gap, run the command with --gap %s", change, earlier))
}

// confirm asks before several nodes are drained at once, or by force.
func (a *app) confirm(ctx context.Context, batch *admin.Batch, o recycleOptions) error {
	if o.yes || len(batch.Nodes) < 2 || !o.now && !o.force {
		return nil
	}
	for _, r := range batch.Nodes {
		printf(a.stderr, "  %s\n", r.Node.Name)
	}
	if o.now {
		printf(a.stderr, "--now drains these %d nodes at once, whatever MAX_UNAVAILABLE says. ", len(batch.Nodes))
	}
	if o.force {
		printf(a.stderr, "--force overrides the PDBs and do-not-disrupt marks on %d nodes. ", len(batch.Nodes))
	}
	printf(a.stderr, "Go on? [y/N] ")
	answer := bufio.NewScanner(interruptible(ctx, a.stdin))
	if !answer.Scan() {
		printf(a.stderr, "\n")
	}
	if yes, _ := input.Bool(answer.Text()); !yes {
		return input.Errorf("nothing was recycled; answer y or pass --yes, or leave out --now and --force to recycle the nodes in turn")
	}
	return nil
}

// describeStart says when the requested node will be recycled.
func describeStart(e plan.Entry, now time.Time, zone *time.Location) string {
	name, state := e.Node.Name, e.Describe()
	switch {
	case e.Node.Retiring() && !e.StartNow && e.Hold == nil && !e.Start.After(now):
		return fmt.Sprintf("%s is being retired already: %s.", name, state)
	case e.AtRisk:
		return fmt.Sprintf("%s is to be recycled, but the cloud may take it first, on %s: %s.", name, input.FormatTime(e.Deadline, zone), state)
	case e.StartNow:
		return name + " is being recycled now."
	case e.Start.After(now) && e.Hold != nil:
		return fmt.Sprintf("%s will be recycled in about %s: %s.", name, input.ShortDuration(e.Start.Sub(now)), state)
	case e.Start.After(now):
		return fmt.Sprintf("%s will be recycled on %s, in %s: %s. --now would not wait for a window.", name, input.FormatTime(e.Start, zone), input.ShortDuration(e.Start.Sub(now)), state)
	}
	return fmt.Sprintf("%s will be recycled: %s.", name, state)
}

func (a *app) cancelRecycle(ctx context.Context, batch *admin.Batch, named bool) error {
	if !named {
		batch.Nodes = slices.DeleteFunc(batch.Nodes, func(r *admin.Recycling) bool { return r.Node.Request.ID == "" })
		if len(batch.Nodes) == 0 {
			printf(a.stdout, "Nobody has asked to recycle any of these nodes.\n")
		}
	}
	// All are withdrawn first, or the next node would start as soon as one drain stops.
	failures := make([]error, len(batch.Nodes))
	for i, r := range batch.Nodes {
		failures[i] = r.Withdraw(ctx)
	}
	for i, r := range batch.Nodes {
		if failures[i] != nil {
			continue
		}
		switch n, err := r.AwaitWithdrawal(ctx); {
		case err != nil:
			failures[i] = err
		case r.Node.Request.ID == "":
			printf(a.stdout, "Nobody has asked to recycle %s. To stop a retirement that has another cause, use postpone or pause.\n", n.Name)
		case n.Retiring():
			printf(a.stdout, "The request is withdrawn, but %s is still retiring, for %s.\n", n.Name, escape(string(n.State.Retirement.Kind)))
		default:
			printf(a.stdout, "The request to recycle %s is withdrawn.\n", n.Name)
		}
	}
	return errors.Join(failures...)
}
