package cli

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/nodefile"
	"node-recycler/internal/plan"
	"node-recycler/internal/report"
)

type planOptions struct {
	file *pflag.Flag
	now  string
	json jsonOutput
}

func (a *app) planCommand() *cobra.Command {
	var o planOptions
	return a.build(command{
		use: "plan", heading: inspectCommands,
		short: "Show when each node will be retired, and why",
		long: `Show when each node will be retired, and why. This changes nothing.

It uses the settings of the cluster's controller, except for those given here.
With -f it needs no cluster, and uses the age of each Node that has no plan yet.`,
		example: `  node-recycler plan
  node-recycler plan -w "Sat, Sun" --max-age 7d
  kubectl get nodes -o json | node-recycler plan -f -`,
		flags: func(f *pflag.FlagSet) {
			f.StringP("file", "f", "", "plan offline, from a `file` that \"kubectl get nodes -o json\" or yaml wrote; - is standard input")
			o.file = f.Lookup("file")
			f.StringVar(&o.now, "now", "", "plan as if it were this `time`, such as \"2027-03-01 22:00\" or +2h")
			o.json.addTo(f)
		},
		groups:        []config.Group{config.General, config.Calendar, config.Nodes, config.Planning, config.Cluster},
		extraSettings: []string{"drain-timeout", "repair"},
		run:           func(ctx context.Context, cfg *config.Config, _ []string) error { return a.plan(ctx, cfg, o) },
	})
}

func (a *app) plan(ctx context.Context, cfg *config.Config, o planOptions) error {
	// Refuse a malformed --now before contacting the cluster, whose time zone is not known yet.
	if _, err := a.parseTime(time.UTC, "--now", o.now); err != nil {
		return err
	}
	var snapshot fleet.Snapshot
	var err error
	if o.file.Changed {
		snapshot.Nodes, err = a.readNodes(ctx, cfg, o.file.Value.String())
	} else {
		cfg, snapshot, err = a.readCluster(ctx, cfg)
	}
	if err != nil {
		return err
	}
	now, err := a.parseTime(cfg.Location(), "--now", o.now)
	if err != nil {
		return err
	}
	a.warn(cfg.Warnings...)
	a.warn(cfg.CalendarWarnings(now)...)
	res := plan.Preview(&cfg.Plan, snapshot, now)
	if o.json {
		return report.WritePlanJSON(a.stdout, res)
	}
	return printPlan(a.stdout, res, cfg.Location())
}

func (a *app) readCluster(ctx context.Context, given *config.Config) (*config.Config, fleet.Snapshot, error) {
	in, err := a.connect(ctx, given)
	if err != nil {
		return nil, fleet.Snapshot{}, err
	}
	switch {
	case in.NotFound != nil:
		a.warn("this is only what would happen with the settings given here: " + in.NotFound.Error())
	case in.Leaderless():
		a.warn("no controller in namespace " + in.Namespace() + " holds the lease, so nothing carries this plan out")
	}
	snapshot, err := in.Snapshot(ctx)
	return in.Config, snapshot, err
}

func (a *app) readNodes(ctx context.Context, cfg *config.Config, path string) ([]*fleet.Node, error) {
	in, name := a.stdin, "standard input"
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, input.Errorf("-f: %w; for plan, -f is a file of nodes, and filters are --filters", err)
		}
		defer func() { _ = file.Close() }()
		in, name = file, path
	}
	nodes, err := nodefile.Read(interruptible(ctx, in), name, controller.NodeReader(cfg))
	if err != nil && ctx.Err() == nil {
		err = input.Invalid(err)
	}
	return nodes, err
}

// interruptible lets Ctrl-C end a read from a terminal or a stalled pipe.
func interruptible(ctx context.Context, in io.Reader) io.Reader {
	out, pipe := io.Pipe()
	stop := context.AfterFunc(ctx, func() { pipe.CloseWithError(ctx.Err()) })
	go func() {
		defer stop()
		_, err := io.Copy(pipe, in)
		pipe.CloseWithError(err)
	}()
	return out
}
