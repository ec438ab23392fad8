package sim

import (
	"context"
	"time"

	"node-recycler/internal/fleet"
)

// No pod of the simulated cluster has an owner or a Service yet, so none gets a
// placeholder, starts a copy first or is waited for.

func (c *controller) Workloads(ctx context.Context, node string, _ []fleet.Pod, _ bool) (map[string]fleet.Workload, error) {
	workloads := map[string]fleet.Workload{}
	for _, p := range c.slots[node].pods {
		w := fleet.Workload{PDB: p.pdb}
		if p.pdb != "" && !p.blockedUntil.IsZero() {
			w.AtBest = 1
		}
		if p.pdb != "" && !p.blocked(c.now) {
			w.Allowed = 1
		}
		workloads[p.UID] = w
	}
	return workloads, c.call(ctx, request{name: "list budgets"}, nil)
}

func (c *controller) Placeholders(string) []fleet.Placeholder                  { return nil }
func (c *controller) NodesWithPlaceholders() []string                          { return nil }
func (c *controller) MakeRoom(context.Context, *fleet.Node, []fleet.Pod) error { return nil }
func (c *controller) FreeRoom(context.Context, string, []fleet.Pod) error      { return nil }
func (c *controller) Detach(context.Context, fleet.Pod) error                  { return fleet.ErrDenied }
func (c *controller) Reattach(context.Context, string) error                   { return nil }
func (c *controller) NodesWithDetachedPods(context.Context) ([]string, error)  { return nil, nil }
func (c *controller) LastLocalBackend(context.Context, string, []fleet.Pod) (string, error) {
	return "", nil
}
func (c *controller) Recovering(context.Context, []string, time.Time) (string, error) { return "", nil }
