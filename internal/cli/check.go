package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
)

// maxSubject is the greatest width of the column of subjects.
const maxSubject = 44

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "check", GroupID: inspectCommands, Args: noArgs,
		Short: "Check settings, RBAC, cloud permissions and workloads",
		Long: `Check settings, RBAC, cloud permissions and workloads.
This changes nothing, and exits 1 if a check fails.

It checks the credentials that it runs with. For the controller's, run it in that pod.`,
		Example: `  node-recycler check
  kubectl -n node-recycler exec deploy/node-recycler -- /node-recycler check`,
		RunE: a.withConfig(func(ctx context.Context, cfg *config.Config, _ []string) error { return a.check(ctx, cfg) }),
	}
	return withSettings(cmd, []config.Group{config.General, config.Nodes, config.Clouds, config.Cluster}, "queue-url")
}

func (a *app) check(ctx context.Context, cfg *config.Config) error {
	if _, err := controller.NewWebhook(cfg, nil, nil); err != nil {
		return err
	}
	var findings []fleet.Finding
	switch in, err := a.connect(ctx, cfg); {
	case input.IsInvalid(err):
		return err
	case err != nil:
		findings = append(admin.CheckSettings(cfg, a.now()), fleet.Finding{Verdict: fleet.Failure, Subject: "kubernetes api", Detail: err.Error()})
	default:
		clouds, inPod := controller.NewClouds(in.Config, nil), a.getenv("KUBERNETES_SERVICE_HOST") != ""
		findings = slices.Concat(admin.CheckSettings(in.Config, a.now()), in.CheckController(inPod), in.CheckCluster(ctx, clouds.Providers, clouds.CheckQueue))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.printFindings(findings)
}

// printFindings fails if any finding is a failure.
func (a *app) printFindings(findings []fleet.Finding) error {
	width, verdicts := 0, map[fleet.Verdict]int{}
	for _, f := range findings {
		width = max(width, min(len(f.Subject), maxSubject))
		verdicts[f.Verdict]++
	}
	for _, f := range findings {
		printf(a.stdout, "%s\n", strings.TrimSpace(fmt.Sprintf("%-4s  %-*s  %s", f.Verdict, width, escape(f.Subject), escape(f.Detail))))
		if f.Fix != "" {
			printf(a.stdout, "      fix: %s\n", escape(f.Fix))
		}
	}
	printf(a.stdout, "\n%d ok, %s, %d failed\n", verdicts[fleet.OK], plural(verdicts[fleet.Warning], "warning"), verdicts[fleet.Failure])
	if failed := verdicts[fleet.Failure]; failed > 0 {
		return fmt.Errorf("%s failed", plural(failed, "check"))
	}
	return nil
}
