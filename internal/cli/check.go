package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"node-recycler/internal/admin"
	"node-recycler/internal/config"
	"node-recycler/internal/controller"
	"node-recycler/internal/controller/gate"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/kube"
)

// maxSubject is the widest that the column of subjects gets.
const maxSubject = 44

func (a *app) checkCommand() *cobra.Command {
	return a.build(command{
		use: "check", heading: lookCommands,
		short: "Check settings, RBAC, cloud permissions and workloads, before they matter",
		long: `Check settings, RBAC, cloud permissions and workloads, before they matter.
This changes nothing, and exits 1 if a check fails.

It checks the credentials that it runs with. For the controller's, run it in that pod.`,
		example: `  node-recycler check
  kubectl -n node-recycler exec deploy/node-recycler -- /node-recycler check`,
		groups: []config.Group{config.General, config.Nodes, config.Clouds, config.Cluster}, also: []string{"queue-url"},
		run: func(ctx context.Context, cfg *config.Config, _ []string) error { return a.check(ctx, cfg) },
	})
}

func (a *app) check(ctx context.Context, cfg *config.Config) error {
	if _, err := controller.NewWebhook(cfg, nil, nil); err != nil {
		return err
	}
	var findings []fleet.Finding
	switch r, err := a.connect(ctx, cfg); {
	case input.IsInvalid(err):
		return err
	case err != nil:
		findings = append(checkSettings(cfg, a.now()), fleet.Finding{Verdict: fleet.Failure, Subject: "kubernetes api", Detail: err.Error()})
	default:
		findings = slices.Concat(checkSettings(r.cfg, a.now()), []fleet.Finding{r.checkController(), a.identity(r)}, r.checkCluster(ctx))
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return a.printFindings(findings)
}

func checkSettings(cfg *config.Config, now time.Time) []fleet.Finding {
	findings := []fleet.Finding{{Verdict: fleet.OK, Subject: "settings", Detail: "valid"}}
	for _, w := range cfg.Warnings {
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "settings", Detail: w})
	}
	for _, w := range cfg.CalendarWarnings(now) {
		findings = append(findings, fleet.Finding{Verdict: fleet.Warning, Subject: "calendar", Detail: w})
	}
	return findings
}

func (r *remote) checkController() fleet.Finding {
	f := fleet.Finding{Verdict: fleet.OK, Subject: "controller", Detail: "in namespace " + r.Namespace()}
	switch {
	case r.absent != nil:
		f.Verdict, f.Detail = fleet.Warning, r.absent.Error()
	case r.leaderless():
		f.Verdict, f.Detail = fleet.Warning, f.Detail+", but nobody holds the lease"
		f.Fix = "see why it is not running: kubectl -n " + r.Namespace() + " get pods"
	case r.controller.Live:
		f.Detail += ", led by " + r.controller.Leader
	}
	return f
}

// identity says whose permissions the other findings are about.
func (a *app) identity(r *remote) fleet.Finding {
	f := fleet.Finding{Verdict: fleet.OK, Subject: "identity", Detail: "checking this pod's ServiceAccount and cloud credentials"}
	if a.getenv("KUBERNETES_SERVICE_HOST") != "" && r.cfg.Kubeconfig == "" && r.cfg.Context == "" {
		return f
	}
	user := "your kubeconfig's current context"
	if r.cfg.Context != "" {
		user = "context " + r.cfg.Context
	}
	f.Detail = "checking the user of " + user + ", and this machine's cloud credentials"
	if r.absent == nil {
		f.Verdict, f.Detail = fleet.Warning, f.Detail+", which may not be the controller's"
		pod, _, _ := strings.Cut(r.controller.Leader, "_")
		f.Fix = "to check its own: kubectl -n " + r.Namespace() + " exec " + cmp.Or(pod, "POD") + " -- /node-recycler check"
	}
	return f
}

func (r *remote) checkCluster(ctx context.Context) []fleet.Finding {
	nodes, err := r.ListNodes(ctx)
	clouds := controller.NewClouds(r.cfg, nil)
	findings := checkPermissions(ctx, r.Client, clouds, nodes)
	if err != nil {
		return append(findings, fleet.Finding{
			Verdict: fleet.Failure, Subject: "nodes", Detail: err.Error(),
			Fix: "mend that, and check again: without the nodes, clouds and workloads cannot be checked",
		})
	}
	return slices.Concat(findings, admin.CheckSelection(r.cfg, clouds.Providers, nodes), r.CheckWorkloads(ctx, nodes))
}

// checkPermissions tries all that retiring these nodes would need: Kubernetes,
// each cloud that a managed node is on, and the queue. It changes nothing.
func checkPermissions(ctx context.Context, client *kube.Client, c controller.Clouds, nodes []*fleet.Node) []fleet.Finding {
	var access, queue []fleet.Finding
	perCloud := make([][]fleet.Finding, len(c.Providers))
	var checks sync.WaitGroup
	checks.Go(func() { access = client.CheckAccess(ctx) })
	for i, p := range c.Providers {
		if n := gate.SampleNode(nodes, p.Scheme()); n != nil {
			checks.Go(func() { perCloud[i] = p.Check(ctx, n) })
		}
	}
	checks.Go(func() { queue = c.CheckQueue(ctx) })
	checks.Wait()
	return slices.Concat(access, slices.Concat(perCloud...), queue)
}

// printFindings fails if any finding is a failure.
func (a *app) printFindings(findings []fleet.Finding) error {
	width, verdicts := 0, map[fleet.Verdict]int{}
	for _, f := range findings {
		width = max(width, min(len(f.Subject), maxSubject))
		verdicts[f.Verdict]++
	}
	for _, f := range findings {
		printf(a.stdout, "%s\n", strings.TrimSpace(fmt.Sprintf("%-4s  %-*s  %s", f.Verdict, width, safe(f.Subject), safe(f.Detail))))
		if f.Fix != "" {
			printf(a.stdout, "      fix: %s\n", safe(f.Fix))
		}
	}
	printf(a.stdout, "\n%d ok, %s, %d failed\n", verdicts[fleet.OK], counted(verdicts[fleet.Warning], "warning"), verdicts[fleet.Failure])
	if failed := verdicts[fleet.Failure]; failed > 0 {
		return fmt.Errorf("%s failed", counted(failed, "check"))
	}
	return nil
}
