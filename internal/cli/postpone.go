package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

type postponeOptions struct {
	length, timeout time.Duration
	cancel          bool
}

func (a *app) postponeCommand() *cobra.Command {
	var o postponeOptions
	cmd := &cobra.Command{
		Use: "postpone NODE", GroupID: controlCommands,
		Short: "Keep one node for a while",
		Long: `Mark a node do-not-disrupt for a while, which also stops a voluntary drain of it.
It does not delay the cloud, or a repair.`,
		Example: `  node-recycler postpone gke-prod-batch-1a2b --for 3h`,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) != 1 || nodeName(args[0]) == "":
				return errors.New(`postpone takes the name of one node; "node-recycler plan" lists them`)
			case o.cancel == (o.length > 0):
				return errors.New(`pass either --for, such as "--for 3h", or --cancel`)
			}
			return nil
		},
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, args []string) error {
			return a.postpone(ctx, cfg, nodeName(args[0]), o)
		}),
	}
	cmd.Flags().Var((*durationFlag)(&o.length), "for", "how long to keep the node")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "end the postponement now")
	addTimeout(cmd.Flags(), &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) postpone(ctx context.Context, cfg *config.Config, name string, o postponeOptions) error {
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	var until time.Time
	if !o.cancel {
		until = a.now().Add(o.length).Truncate(time.Second)
	}
	entry, err := in.Postpone(ctx, name, until, a.now, o.timeout)
	if err != nil {
		return err
	}
	zone := in.Config.Location()
	if other := entry.Node.PostponedUntil(a.now()); o.cancel && other.After(a.now()) {
		return fmt.Errorf("%s is still kept until %s; remove its label %s, or its mark karpenter.sh/do-not-disrupt", name, input.FormatTime(other, zone), fleet.DoNotDisrupt)
	} else if o.cancel {
		printf(a.stdout, "%s is no longer postponed.\n", name)
	} else {
		printf(a.stdout, "%s is postponed until %s.\n", name, input.FormatTime(until, zone))
	}
	printf(a.stdout, "%s\n", escape(describePostponed(entry, until, zone)))
	return nil
}

// describePostponed says what now happens to the node, and above all if the cloud comes first.
func describePostponed(e plan.Entry, until time.Time, zone *time.Location) string {
	deadline, start := input.FormatTime(e.Deadline, zone), input.FormatTime(e.Start, zone)
	switch {
	case e.AtRisk:
		return fmt.Sprintf("The cloud comes first: it takes the node on %s, with no planned drain. Its state: %s.", deadline, e.Describe())
	case e.Start.IsZero():
		return "It has no start: " + e.Describe() + "."
	case e.Start.Before(until):
		return fmt.Sprintf("That does not hold it: it is retired on %s, because %s.", start, e.Kind.Why())
	}
	return fmt.Sprintf("It is retired on %s: %s.", start, e.Describe())
}
