package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/input"
)

// maxListedPods is how many pods a row names, unless --node or --pod narrows the list.
const maxListedPods = 3

type historyOptions struct {
	history.Query
	kind, since string
	summary     bool
	json        jsonOutput
}

func (a *app) historyCommand() *cobra.Command {
	var o historyOptions
	cmd := &cobra.Command{
		Use: "history", GroupID: inspectCommands, Args: noArgs,
		Short: "Show past retirements and lost nodes, with their pods",
		Example: `  node-recycler history --pod shop/checkout --since 12h
  node-recycler history --summary --since 7d
  node-recycler history --pool batch --kind spot -o json`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.history(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.Pod, "pod", "", "only those that moved a pod with this `[namespace/]name`, or one of the workload with that name")
	f.StringVar(&o.Node, "node", "", "only those of the node with this `name`")
	f.StringVar(&o.Pool, "pool", "", "only those in the pool with this `name`")
	f.StringVar(&o.kind, "kind", "", "only those of this `kind`, such as expiry, manual or spot")
	f.StringVar(&o.since, "since", "", "only those since this `time`, or in this duration: \"2027-03-01 22:00\", 12h")
	f.BoolVar(&o.summary, "summary", false, "show totals by pool and by namespace, instead of each retirement")
	o.json.addTo(f)
	return withSettings(cmd, []config.Group{config.Cluster})
}

// query completes the query with the flags that need parsing.
func (a *app) query(o historyOptions, zone *time.Location) (q history.Query, err error) {
	q = history.Query{Node: nodeName(o.Node), Pool: input.Trim(o.Pool), Pod: strings.TrimPrefix(input.Trim(o.Pod), "pod/")}
	if kind := strings.ToUpper(strings.ReplaceAll(input.Trim(o.kind), "-", "_")); kind != "" {
		kinds := slices.DeleteFunc(fleet.Kinds(), func(k fleet.Kind) bool { return !strings.HasPrefix(string(k), kind) })
		if len(kinds) != 1 {
			return q, input.Errorf("--kind: %s is not one kind; write one of %v", input.Quote(o.kind), fleet.Kinds())
		}
		q.Kind = kinds[0]
	}
	if ago, err := input.Duration(strings.TrimPrefix(input.Trim(o.since), "-")); err == nil {
		q.Since = a.now().Add(-ago)
	} else if o.since != "" {
		q.Since, err = a.parseTime(zone, "--since", o.since)
		return q, err
	}
	return q, nil
}

func (a *app) history(ctx context.Context, cfg *config.Config, o historyOptions) error {
	// Refuse a malformed flag before contacting the cluster, whose time zone is not known yet.
	if _, err := a.query(o, time.UTC); err != nil {
		return err
	}
	in, err := a.connect(ctx, cfg)
	if err != nil {
		return err
	}
	if in.NotFound != nil {
		return in.NotFound
	}
	zone := in.Config.Location()
	q, err := a.query(o, zone)
	if err != nil {
		return err
	}
	if q.Since.After(a.now()) {
		return input.Errorf("--since %s is in the future; give a date, or a duration such as 12h", input.FormatTime(q.Since, zone))
	}
	ledger, err := in.ReadLedger(ctx)
	if err != nil {
		return err
	}
	h := history.Read(ctx, in, ledger.Recent)
	if text := h.DescribeMissingPool(q.Pool); text != "" {
		a.warn(text)
	}
	if o.summary {
		summary := h.Summarize(q, a.now().In(zone))
		if o.json {
			return writeJSON(a.stdout, summary)
		}
		return printSummary(a.stdout, summary, zone)
	}
	if text := h.Limitation(q.Since, func(t time.Time) string { return input.FormatTime(t, zone) }); text != "" {
		a.warn(text)
	}
	if o.json {
		return printHistoryJSON(a.stdout, h, q)
	}
	return printHistory(a.stdout, h.Find(q), q, zone)
}

func printHistoryJSON(w io.Writer, h history.History, q history.Query) error {
	type retirement struct {
		fleet.Outcome
		Seconds int64 `json:"seconds"`
	}
	out := struct {
		CutAt       time.Time    `json:"cutAt,omitzero"`
		Problem     string       `json:"problem,omitempty"`
		Retirements []retirement `json:"retirements"`
	}{h.CutAt, h.Problem, []retirement{}}
	for _, o := range h.Find(q) {
		out.Retirements = append(out.Retirements, retirement{o, int64(o.Took().Seconds())})
	}
	return writeJSON(w, out)
}

// printHistory has a row for each retirement, the latest last. A line below it explains one that did not go well.
func printHistory(w io.Writer, found []fleet.Outcome, q history.Query, zone *time.Location) error {
	if len(found) == 0 {
		_, err := io.WriteString(w, "No retirement matches. \"node-recycler plan\" shows those that are still under way.\n")
		return err
	}
	slices.Reverse(found)
	var rows [][]string
	for _, o := range found {
		pods, took := q.Pods(o), "-"
		if more := len(pods) - maxListedPods; more > 0 && q.Node == "" && q.Pod == "" {
			pods = append(pods[:maxListedPods], fmt.Sprintf("and %d more", more))
		}
		if o.PodsUnknown && len(pods) == 0 {
			pods = []string{"not known"}
		} else if o.PodsUnknown {
			pods = append(pods, "and perhaps others")
		}
		if o.Took() > 0 {
			took = input.ShortDuration(o.Took())
		}
		rows = append(rows, []string{timeCell(o.Ended, zone), o.Node, o.Pool, string(o.Kind), string(o.Result), took, strings.Join(pods, ", ")})
	}

	lines := strings.SplitAfter(table("ENDED\tNODE\tPOOL\tKIND\tRESULT\tTOOK\tPODS", rows), "\n")
	for i, o := range found {
		if !o.Clean() {
			lines[i+1] += "    " + escape(o.Message) + "\n"
		}
	}
	_, err := fmt.Fprintf(w, "%s\n%s. Times are in %s.\n", strings.Join(lines, ""), plural(len(found), "retirement"), zone)
	return err
}
