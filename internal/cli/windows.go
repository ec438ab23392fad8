package cli

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/internal/config"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

type windowsOptions struct {
	from, to, pool string
	json           jsonOutput
}

func (a *app) windowsCommand() *cobra.Command {
	var o windowsOptions
	return a.build(command{
		use: "windows", heading: inspectCommands,
		short: "Show how the hours were read, and when nodes may be retired",
		example: `  node-recycler windows -w "Mon-Fri 22:00-06:00; Sat, Sun" --timezone Europe/Amsterdam
  node-recycler windows --config config.yaml --pool batch --from 2027-03-22 -o json`,
		flags: func(f *pflag.FlagSet) {
			f.StringVar(&o.from, "from", "", "start of the range, a `time` such as \"2027-03-01 22:00\", Sat or +2d (default now)")
			f.StringVar(&o.to, "to", "", "end of the range, a `time` that is not included (default a week later)")
			f.StringVar(&o.pool, "pool", "", "`name` of the override in the file to show")
			o.json.addTo(f)
		},
		groups: []config.Group{config.General, config.Calendar}, extraSettings: []string{"drain-timeout"},
		run: func(_ context.Context, cfg *config.Config, _ []string) error { return a.windows(cfg, o) },
	})
}

func (a *app) windows(cfg *config.Config, o windowsOptions) error {
	policy, err := policyNamed(cfg, o.pool)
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
		if to, err = a.parseTime(zone, "--to", o.to); err != nil {
			return err
		}
	}
	switch {
	case to.Before(from):
		return input.Errorf("--to %s is before --from %s; swap them", to.Format(time.RFC3339), from.Format(time.RFC3339))
	case to.Sub(from) > maxWindowsRange:
		return input.Errorf("--to %s is more than 10 years after --from %s; ask for a shorter range", to.Format(time.RFC3339), from.Format(time.RFC3339))
	}
	a.warn(cfg.Warnings...)
	if o.json {
		a.warn(policy.Calendar.Warnings(from, policy.DrainTimeout)...)
		return printWindowsJSON(a.stdout, policy.Calendar, from, to)
	}
	if err := printWindows(a.stdout, policy.Calendar, from, to, policy.DrainTimeout); err != nil {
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
