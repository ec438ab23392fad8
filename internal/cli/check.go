package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"node-recycler/aws"
	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

func (a *app) checkCommand() *cobra.Command {
	var values []string
	var valuesKey string
	var all bool
	cmd := &cobra.Command{
		Use: "check", GroupID: inspectCommands, Args: noArgs,
		Short: "Check settings, RBAC, cloud permissions and workloads",
		Long: `Check settings, RBAC, cloud permissions and workloads.
This changes nothing, and exits 1 if a check fails.

It prints the failures first, then the warnings, and then what is fine. The rights
that are fine share one line, unless you pass --all. Fixes name the chart's values.

It checks the credentials that it runs with. For the controller's, run it in that pod.

It also says which alerts would hold retirements now. In the controller's pod it asks
Alertmanager or Prometheus itself. Elsewhere it shows the leader's last answer.

With --values it contacts nothing. It exits 2 if Helm would refuse the file, or if
a setting that the chart would give the controller or the agent is bad. It cannot
tell whether a setting suits your cloud or your version of Kubernetes.`,
		Example: `  node-recycler check
  node-recycler check --all
  node-recycler check --values values.yaml
  node-recycler check --values helmrelease.yaml --values-key spec.values
  kubectl -n node-recycler exec deploy/node-recycler -- /node-recycler check`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("values") || cmd.Flags().Changed("values-key") {
				return a.checkValues(cmd.Flags(), values, valuesKey)
			}
			return a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.check(ctx, cfg, all) })(cmd, args)
		},
	}
	cmd.Flags().BoolVar(&all, "all", false, "print a line for each right that is fine too")
	cmd.Flags().StringArrayVar(&values, "values", nil, "check only this `file` of the chart's values, offline; - is standard input")
	cmd.Flags().Lookup("values").DefValue = "" // help would show "[]"
	cmd.Flags().StringVar(&valuesKey, "values-key", "", "the `key` that the values are under, such as spec.values; node-recycler is found without it")
	return withSettings(cmd, []config.Group{config.General, config.Nodes, config.Alerts, config.Clouds, config.Cluster}, "queue-url")
}

// checkValues returns errors that are bad input, until it has accepted the file.
func (a *app) checkValues(flags *pflag.FlagSet, files []string, key string) (err error) {
	if len(files) != 1 || files[0] == "" {
		return errors.New("--values takes one file; check each file on its own")
	}
	flags.Visit(func(f *pflag.Flag) {
		if config.GroupOf(f) != "" {
			err = fmt.Errorf("--values checks the file alone; leave out --%s", f.Name)
		}
	})
	if err != nil {
		return err
	}
	name, text := "standard input", a.stdin
	if files[0] != "-" {
		file, err := os.Open(files[0])
		if err != nil {
			return fmt.Errorf("--values: %w", err)
		}
		defer func() { _ = file.Close() }()
		name, text = files[0], file
	}
	cfg, err := config.LoadChartValues(name, text, key)
	if err != nil {
		return err
	}
	if _, err := controller.NewWebhook(cfg, nil, nil); err != nil {
		return fmt.Errorf("%s: %w", cfg.Origin("WEBHOOK_TEMPLATE"), err)
	}
	a.started = true
	return a.printReport(checkReport{cfg: cfg, findings: append(admin.CheckSettings(cfg, a.now()), aws.CheckQueueURL(cfg.Queue.URL)...)}, false)
}

func (a *app) check(ctx context.Context, cfg *config.Config, all bool) error {
	if _, err := controller.NewWebhook(cfg, nil, nil); err != nil {
		return err
	}
	report := checkReport{cfg: cfg}
	inPod := a.getenv("KUBERNETES_SERVICE_HOST") != ""
	switch in, err := a.connect(ctx, cfg); {
	case input.IsInvalid(err):
		return err
	case err != nil:
		report.findings = append(admin.CheckSettings(cfg, a.now()), fleet.Finding{Verdict: fleet.Failure, Subject: "kubernetes api", Detail: err.Error()})
	default:
		clouds := controller.NewClouds(in.Config, nil)
		rights, others := in.CheckCluster(ctx, inPod, clouds.Providers, clouds.CheckQueue)
		findings := slices.Concat(admin.CheckSettings(in.Config, a.now()), in.CheckController(inPod), others)
		if inPod {
			findings = append(findings, in.CheckPlaceholderClass(ctx)...)
		}
		report = checkReport{cfg: in.Config, rights: rights, findings: append(findings, in.CheckAlerts(ctx, inPod)...)}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.printReport(report, all)
}
