package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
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
	cmd := &cobra.Command{
		Use: "plan", GroupID: inspectCommands, Args: noArgs,
		Short: "Show when each node will be retired, and why",
		Long: `Show when each node will be retired, and why. This changes nothing.

It uses the settings of the cluster's controller, except for those given here.
With -f it needs no cluster, and uses the age of each Node that has no plan yet.`,
		Example: `  node-recycler plan
  node-recycler plan -w "Sat, Sun" --max-age 7d
  kubectl get nodes -o json | node-recycler plan -f -`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.plan(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.StringP("file", "f", "", "plan offline, from a `file` that \"kubectl get nodes -o json\" or yaml wrote; - is standard input")
	o.file = f.Lookup("file")
	f.StringVar(&o.now, "now", "", "plan as if it were this `time`, such as \"2027-03-01 22:00\" or +2h")
	o.json.addTo(f)
	groups := []config.Group{config.General, config.Calendar, config.Nodes, config.Planning, config.Cluster}
	return withSettings(cmd, groups, "drain-timeout", "cordon-ahead", "repair")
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
	if o.now != "" {
		snapshot.HasLeader = false // what the leader finds is about the present
	}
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

// maxWarningsPerReason is how many warnings of one reason go above the table. The table's
// last column shows the rest.
const maxWarningsPerReason = 5

// printPlan shows a plan to a person: what needs attention, then the nodes in order of start.
func printPlan(w io.Writer, res *plan.Result, zone *time.Location) error {
	var out strings.Builder
	for _, line := range append(planWarnings(res, zone), report.DescribeRolls(res.Rolls, zone)...) {
		out.WriteString(escape(line) + "\n")
	}
	if out.Len() > 0 {
		out.WriteString("\n")
	}

	entries := slices.Clone(res.Entries)
	slices.SortStableFunc(entries, func(a, b plan.Entry) int {
		return cmp.Or(fleet.CompareTimes(a.Start, b.Start), fleet.CompareTimes(a.Deadline, b.Deadline))
	})
	var rows [][]string
	for _, e := range entries {
		why := e.Describe()
		if e.AtRisk && !e.Missed {
			why = "AT RISK: " + why
		}
		rows = append(rows, []string{
			e.Node.Name, e.Node.Pool, input.ShortDuration(res.Now.Sub(e.Born())), string(e.Kind), string(e.Source),
			timeCell(e.Start, zone), timeCell(e.Deadline, zone), why,
		})
	}
	if len(rows) > 0 {
		out.WriteString(table("NODE\tPOOL\tAGE\tKIND\tSOURCE\tSTART\tDEADLINE\tWHY", rows))
	}
	_, err := io.WriteString(w, out.String()+planSummary(res, zone))
	return err
}

func timeCell(t time.Time, zone *time.Location) string {
	if t.IsZero() {
		return ""
	}
	return t.In(zone).Format("Mon _2 Jan 15:04")
}

func planWarnings(res *plan.Result, zone *time.Location) []string {
	var lines []string
	for _, s := range res.Ledger.Steering.InForce(res.Now) {
		line := "PAUSED " + describePause(s, zone) + "."
		if s.Pool != "" {
			line = "PAUSED in pool " + s.Pool + " " + describePause(s, zone) + "."
		}
		if s.Soft {
			line += " " + softPauseRule
		} else if s.Pool == "" {
			line += " Only cloud notices are acted on."
		}
		lines = append(lines, line)
	}
	warnings := report.WarningsByUrgency(res)
	seen := map[fleet.Reason]int{}
	for _, w := range warnings {
		seen[w.Reason]++
		if seen[w.Reason] > maxWarningsPerReason {
			continue
		}
		subject := string(w.Reason)
		if w.Node != nil {
			subject += " on " + w.Node.Name
		}
		lines = append(lines, subject+": "+w.Message)
	}
	for _, w := range warnings {
		if more := seen[w.Reason] - maxWarningsPerReason; more > 0 {
			lines = append(lines, fmt.Sprintf("%s: and %d more, which -o json lists", w.Reason, more))
			delete(seen, w.Reason)
		}
	}
	return lines
}

func planSummary(res *plan.Result, zone *time.Location) string {
	if len(res.Entries) == 0 {
		return "There are no nodes.\n"
	}
	var managed, planned, held, missed, atRisk int
	for _, e := range res.Entries {
		if e.Node.Scope.Managed {
			managed++
		}
		switch {
		case e.Missed:
			missed++
		case !e.Start.IsZero():
			planned++
		case e.Held():
			held++
		}
		if e.AtRisk && !e.Missed {
			atRisk++
		}
	}
	text := fmt.Sprintf("\n%s: %d managed, %d planned", plural(len(res.Entries), "node"), managed, planned)
	if held > 0 {
		text += fmt.Sprintf(", %d waiting", held)
	}
	if atRisk > 0 {
		text += fmt.Sprintf(", %d at risk", atRisk)
	}
	if missed > 0 {
		text += fmt.Sprintf(", %d left to the cloud", missed)
	}
	return fmt.Sprintf("%s. Times are in %s, as of %s.\n", text, zone, input.FormatTime(res.Now, zone))
}
