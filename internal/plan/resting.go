package plan

import (
	"slices"
	"time"

	"node-recycler/internal/fleet"
)

// resting sums up the nodes that no update has to look at before the next forecast, unless they change. Nearly
// all nodes rest, so an update costs about as much in a large cluster as in a small one. The others are active.
type resting struct {
	// pools counts them by pool. Of each Pool, only what a resting node adds to is set.
	pools map[string]Pool
	// createdBefore is later than the creation of each of them, so none can replace a VM that is deleted after that.
	createdBefore time.Time
}

// splitResting returns the nodes of a cluster that has just been planned in full: the resting ones, and the active ones by name.
func (c *Cluster) splitResting(nextForecast time.Time) (r resting, active []*Node) {
	r = resting{pools: map[string]Pool{}, createdBefore: fleet.Earliest(c.Now.Add(-forecastEvery), earliestReplacement(c.Ledger.Replacements))}
	for _, pool := range c.Pools {
		sum := Pool{Name: pool.Name, Policy: pool.Policy, policies: slices.Clip(pool.policies)}
		for _, n := range pool.members {
			idle := !n.followsClock && !n.scheduledUntil.Before(nextForecast) && !n.nearFrom.Before(nextForecast)
			if idle && !pool.shared && n.isOnlyAMember() && n.Created.Before(r.createdBefore) {
				sum.addMember(n, 1)
			} else {
				active = append(active, n)
			}
		}
		if sum.Size > 0 {
			r.pools[pool.Name] = sum
		}
	}
	slices.SortFunc(active, compareNames)
	return r, active
}

// isOnlyAMember reports whether counting the node does nothing but add it to the size of its pool.
func (n *Node) isOnlyAMember() bool {
	return !n.out && n.role == role{} && n.Findings == noFindings && len(n.Faults) == 0 && len(n.Taints) == 0 && n.State.EstafetteSeen.IsZero()
}

// remove takes out a node that no longer rests.
func (r resting) remove(n *Node) {
	sum := r.pools[n.Pool]
	sum.addMember(n, -1)
	r.pools[n.Pool] = sum
	if sum.Size == 0 {
		delete(r.pools, n.Pool)
	}
}
