package cli

import (
	"context"
	"errors"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

const maxReason = 1000

type pauseOptions struct {
	length, timeout time.Duration
	until           timeFlag
	soft            bool
	reason          string
	pools           []string
	flags           *pflag.FlagSet
}

func (a *app) pauseCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use: "pause", GroupID: controlCommands, Args: noArgs,
		Short: "Stop voluntary retirements and repair, including drains in progress",
		Long: `Stop voluntary retirements and repair, including drains in progress. Cloud
notices are still acted on, so scheduled maintenance still deletes a managed VM,
and the cloud still takes preemptible VMs at 24 hours.

With --soft, only planned retirements wait, and no node is lost to the pause: one that
has a cloud deadline goes at its last safe start. Drains in progress and repair go on.`,
		Example: `  node-recycler pause --for 2h --reason "database failover"
  node-recycler pause --soft --until "Mon 09:00" --reason "sales weekend"
  node-recycler pause --pool db --pool cache`,
		PreRunE: o.readPools,
		RunE:    a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.pause(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	o.flags = f
	f.BoolVar(&o.soft, "soft", false, "hold each node only until its last safe start, and let drains in progress go on")
	f.Var((*durationFlag)(&o.length), "for", "end the pause by itself after this long (default until resumed)")
	f.Var(&o.until, "until", "end the pause by itself at this time, such as \"tomorrow 09:00\"")
	f.StringArrayVar(&o.pools, "pool", nil, "pause only the pool with this `name`; repeat it for several")
	f.StringVar(&o.reason, "reason", "", "`text` that plan and the status page show")
	addTimeout(f, &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) pause(ctx context.Context, cfg *config.Config, o pauseOptions) error {
	if len(o.reason) > maxReason {
		return input.Errorf("--reason is longer than the limit of %d bytes; shorten it", maxReason)
	}
	if o.length > 0 && o.until != "" {
		return input.Errorf("--for and --until both say when the pause ends; pass one")
	}
	// Refuse a malformed time before contacting the cluster, whose time zone is not known yet.
	if _, err := a.parseTime(time.UTC, "--until", string(o.until)); err != nil {
		return err
	}
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	s := fleet.Steering{Paused: true, Soft: o.soft, At: a.now().UTC(), Reason: strings.Join(strings.Fields(o.reason), " "), By: in.User(ctx)}
	zone := in.Config.Location()
	s.Until, err = a.endOfPause(o, s.At, zone)
	if err != nil {
		return err
	}
	if err := checkPools(ctx, in, o.pools); err != nil {
		return err
	}
	before, err := in.ReadLedger(ctx)
	if err != nil {
		return err
	}
	pauses := o.commands(s)
	after, err := in.Steer(ctx, pauses, o.timeout)
	if err != nil {
		return err
	}
	for _, line := range describePaused(pauses, before.Steering, after, zone) {
		printf(a.stdout, "%s\n", escape(line))
	}

	// The pause is in force even if this fails.
	snapshot, err := in.Snapshot(ctx)
	if err != nil {
		a.warn("cannot tell what happens to the nodes meanwhile: " + err.Error())
		return nil
	}
	lines, offer := describeEffects(&in.Config.Plan, snapshot, pauses, zone)
	if offer != "" {
		lines = append(lines, offer+" To change to one, run: "+o.softCommand(s.Until, zone))
	}
	for _, line := range lines {
		printf(a.stdout, "%s\n", escape(line))
	}
	return nil
}

// endOfPause returns when the pause ends by itself, or zero if it does not.
func (a *app) endOfPause(o pauseOptions, now time.Time, zone *time.Location) (time.Time, error) {
	switch {
	case o.length > 0:
		return now.Add(o.length), nil
	case o.until == "":
		return time.Time{}, nil
	}
	t, err := a.parseTime(zone, "--until", string(o.until))
	if err != nil {
		return t, err
	}
	if !t.After(now) {
		return t, input.Errorf(`--until %s has passed, so nothing was paused; give a later time, such as "tomorrow 06:00"`, input.FormatTime(t, zone))
	}
	return t, nil
}

// softCommand returns the command that makes the same pause a soft one, in the same cluster.
func (o *pauseOptions) softCommand(until time.Time, zone *time.Location) string {
	words := []string{"node-recycler", "pause", "--soft"}
	for _, pool := range o.pools {
		words = append(words, "--pool", shellWord(pool))
	}
	if !until.IsZero() {
		words = append(words, "--until", until.In(zone).Format(time.RFC3339))
	}
	o.flags.Visit(func(f *pflag.Flag) {
		if f.Name == "reason" || config.GroupOf(f) == config.Cluster {
			words = append(words, "--"+f.Name, shellWord(f.Value.String()))
		}
	})
	return strings.Join(words, " ")
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// shellWord quotes text for a POSIX shell, if it needs that.
func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// readPools refuses an empty name, so that a script's unset variable does not pause or resume all pools.
func (o *pauseOptions) readPools(*cobra.Command, []string) error {
	var pools []string
	for _, name := range o.pools {
		pools = append(pools, input.Trim(name))
	}
	if slices.Contains(pools, "") {
		return errors.New("--pool is empty; name a pool, or leave the flag out for all")
	}
	slices.Sort(pools)
	o.pools = slices.Compact(pools)
	return nil
}

// commands returns a copy of command for each --pool. With no --pool, the one command is for all pools.
func (o *pauseOptions) commands(command fleet.Steering) []fleet.Steering {
	if len(o.pools) == 0 {
		return []fleet.Steering{command}
	}
	var commands []fleet.Steering
	for _, pool := range o.pools {
		command.Pool = pool
		commands = append(commands, command)
	}
	return commands
}

// checkPools refuses a misspelt pool, whose pause would hold nothing.
func checkPools(ctx context.Context, in *admin.Installation, pools []string) error {
	if len(pools) == 0 {
		return nil
	}
	nodes, err := in.ListNodes(ctx)
	if err != nil {
		return err
	}
	for _, pool := range pools {
		if err := admin.CheckPool(nodes, pool); err != nil {
			return err
		}
	}
	return nil
}

func (a *app) resumeCommand() *cobra.Command {
	var o pauseOptions
	cmd := &cobra.Command{
		Use: "resume", GroupID: controlCommands, Args: noArgs, PreRunE: o.readPools,
		Short: "End a pause, soft or hard, and stop waiting for late replacements",
		RunE:  a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.resume(ctx, cfg, o) }),
	}
	cmd.Flags().StringArrayVar(&o.pools, "pool", nil, "end the pause of the pool with this `name`, which a resume without it leaves in force; repeat it for several")
	addTimeout(cmd.Flags(), &o.timeout)
	return withSettings(cmd, []config.Group{config.Cluster})
}

func (a *app) resume(ctx context.Context, cfg *config.Config, o pauseOptions) error {
	in, err := a.connectToController(ctx, cfg)
	if err != nil {
		return err
	}
	before, err := in.ReadLedger(ctx)
	if err != nil {
		return err
	}
	now := a.now().UTC()
	wasPaused := func(pool string) bool { return before.Steering.Own(pool, now).Paused }
	// A pool that is paused or halted may have no node left.
	unknown := slices.DeleteFunc(slices.Clone(o.pools), func(pool string) bool {
		return wasPaused(pool) || slices.ContainsFunc(before.Replacements, func(r fleet.Replacement) bool { return r.Pool == pool })
	})
	if err := checkPools(ctx, in, unknown); err != nil {
		return err
	}
	resumes := o.commands(fleet.Steering{At: now})
	after, err := in.Steer(ctx, resumes, o.timeout)
	if err != nil {
		return err
	}
	for _, resume := range resumes {
		printf(a.stdout, "%s\n", escape(describeResume(resume.Pool, wasPaused(resume.Pool))))
	}
	for _, r := range before.Replacements {
		if r.Late(now) && (len(o.pools) == 0 || slices.Contains(o.pools, r.Pool)) {
			printf(a.stdout, "No longer waiting for the replacement of %s.\n", escape(r.Node))
		}
	}
	for _, s := range after.InForce(now) {
		printf(a.stdout, "%s\n", escape(describeStillPaused(s, in.Config.Location())))
	}
	return nil
}
