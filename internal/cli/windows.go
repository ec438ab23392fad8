package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

type windowsOptions struct {
	from, to, pool string
	json           jsonOutput
}

func (a *app) windowsCommand() *cobra.Command {
	var o windowsOptions
	cmd := &cobra.Command{
		Use: "windows", GroupID: inspectCommands, Args: noArgs,
		Short: "Show how the hours were read, and when nodes may be retired",
		Long: `Show how the hours were read, and when nodes may be retired.

Unless you give hours or a --config file, it uses the settings of the cluster's controller, if there is one.`,
		Example: `  node-recycler windows -w "Mon-Fri 22:00-06:00; Sat, Sun" --timezone Europe/Amsterdam
  node-recycler windows --config config.yaml --pool batch --from 2027-03-22 -o json`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.windows(ctx, cfg, o) }),
	}
	f := cmd.Flags()
	f.StringVar(&o.from, "from", "", "start of the range, a `time` such as \"2027-03-01 22:00\", Sat or +2d (default now)")
	f.StringVar(&o.to, "to", "", "end of the range, a `time` that is not included (default a week later)")
	f.StringVar(&o.pool, "pool", "", "`name` of the override, or of the cluster's pool, to show")
	o.json.addTo(f)
	return withSettings(cmd, []config.Group{config.General, config.Calendar, config.Cluster},
		"max-age", "min-age", "safety-margin", "max-unavailable", "cordon-ahead", "drain-timeout")
}

// windowsTimeout bounds the search for a controller, because windows also works without a cluster.
const windowsTimeout = 5 * time.Second

// windowsSettings returns the controller's settings if they are wanted, and the override that --pool stands for.
func (a *app) windowsSettings(ctx context.Context, cfg *config.Config, pool string) (_ *config.Config, override string, err error) {
	clusterNamed := cfg.Namespace != "" || cfg.Context != ""
	if cfg.HasOwnCalendar() && !clusterNamed {
		return cfg, pool, nil
	}
	client, err := controller.Connect(cfg, nil, nil)
	if err != nil && !clusterNamed {
		return cfg, pool, nil //nolint:nilerr // there is no kubeconfig, and so no controller
	} else if err != nil {
		return nil, "", err
	}
	ctx, cancel := context.WithTimeout(ctx, windowsTimeout)
	defer cancel()
	in, err := client.Find(ctx, cfg, controller.NodeReader)
	if err == nil {
		err = cmp.Or(in.NotFound, in.SettingsErr)
	}
	switch {
	case err != nil && (clusterNamed || input.IsInvalid(err)):
		return nil, "", err
	case err != nil:
		a.warn("this shows only the settings given here: " + err.Error())
		return cfg, pool, nil
	}
	printf(a.stderr, "These are the settings of the controller in namespace %s.\n", in.Namespace())
	if pool != "" && in.Config.Plan.Overrides[pool] == nil {
		nodes, _ := in.ListNodes(ctx) // without them, the name is reported as unknown
		if i := slices.IndexFunc(nodes, func(n *fleet.Node) bool { return n.Pool == pool }); i >= 0 {
			pool = nodes[i].Scope.Override
		}
	}
	return in.Config, pool, nil
}

func (a *app) windows(ctx context.Context, cfg *config.Config, o windowsOptions) error {
	cfg, override, err := a.windowsSettings(ctx, cfg, o.pool)
	if err != nil {
		return err
	}
	policy, err := policyNamed(cfg, override)
	if err != nil {
		return err
	}
	zone := policy.Calendar.Location()
	from, err := a.parseTime(zone, "--from", o.from)
	if err != nil {
		return err
	}
	to := from.In(zone).AddDate(0, 0, 7).UTC()
	if o.to != "" {
		to, err = a.parseTime(zone, "--to", o.to)
		if err != nil {
			return err
		}
	}
	switch {
	case to.Before(from):
		return input.Errorf("--to %s is before --from %s; swap them", to.Format(time.RFC3339), from.Format(time.RFC3339))
	case to.Sub(from) > maxWindowsRange:
		return input.Errorf("--to %s is more than 10 years after --from %s; ask for a shorter range", to.Format(time.RFC3339), from.Format(time.RFC3339))
	case to.Sub(from).Hours()/24/366*float64(policy.PreferredCalendar().WindowsPerYear()) > maxWindowsInRange:
		return input.Errorf("up to --to %s, the rules may open more windows than the limit of %d; ask for a shorter range", to.Format(time.RFC3339), maxWindowsInRange)
	}
	a.warn(cfg.Warnings...)
	if o.json {
		a.warn(config.CalendarWarningsOf(policy, from)...)
		return printWindowsJSON(a.stdout, policy, from, to)
	}
	if err := printWindows(a.stdout, policy, from, to); err != nil {
		return err
	}
	if names := cfg.Overrides(); o.pool == "" && len(names) > 0 {
		printf(a.stdout, "\nThis is for nodes with no override. --pool shows one of: %s\n", strings.Join(names, ", "))
	}
	return nil
}

// policyNamed returns the policy that --pool asks for.
func policyNamed(cfg *config.Config, name string) (*plan.Policy, error) {
	switch policy := cfg.Plan.Overrides[name]; {
	case name == "":
		return &cfg.Plan.Default, nil
	case policy != nil:
		return policy, nil
	case len(cfg.Overrides()) == 0:
		return nil, input.Errorf("--pool: there are no overrides; they are the pools in a --config file")
	}
	return nil, input.Errorf("--pool: no override is named %s; the file has %s", input.Quote(name), strings.Join(cfg.Overrides(), ", "))
}
