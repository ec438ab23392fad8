package killer

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// sighting is what a cloud last said about a node's VM.
type sighting struct {
	of       machine
	vm       fleet.VM // unknown if the cloud said nothing, or err
	err      error
	asked    time.Time
	failures int
	// retry is when to ask again ahead of the next tick.
	retry time.Time
	// shown is the Node with vm, for as long as the Node itself lacks that.
	shown *fleet.Node
}

// machine is all that a Node shows of which VM it runs on.
type machine struct{ uid, providerID, bootID, instanceID string }

func machineOf(n *fleet.Node) machine { return machine{n.UID, n.ProviderID, n.BootID, n.InstanceID} }

type sightings struct {
	mu     sync.Mutex
	byName map[string]*sighting
	// since is the last tick: what was asked before it is asked again.
	since time.Time
	// maintenance is the only reason to ask about a node that is not managed.
	maintenance bool
	// warned is set once the limits of a delete-only role have been told.
	warned bool
}

// of returns the sighting that still holds for n, or nil. The caller locks.
func (s *sightings) of(n *fleet.Node) *sighting {
	if seen := s.byName[n.Name]; seen != nil && seen.of == machineOf(n) {
		return seen
	}
	return nil
}

// due reports whether the cloud should be asked about n again. The caller locks.
func (s *sightings) due(n *fleet.Node, seen *sighting, now time.Time) bool {
	wanted := n.Scope.Managed || n.Scope.Filtered && s.maintenance
	return wanted && (seen == nil || seen.asked.Before(s.since) || !seen.retry.IsZero() && !now.Before(seen.retry))
}

// apply returns n with what was seen of its VM. A node that is not managed
// carries no state of ours until the cloud has something to say about it.
func (seen *sighting) apply(n *fleet.Node) *fleet.Node {
	if seen == nil || !seen.vm.Known() || !n.Scope.Managed && len(seen.vm.Notices) == 0 && !n.State.VM.Known() {
		return n
	}
	return n.WithVM(seen.vm)
}

// show returns n as the planner should see it. Passes share one copy, or two of
// every new Node would be alive during each. The caller locks.
func (seen *sighting) show(n *fleet.Node, now time.Time) *fleet.Node {
	if seen == nil || n.Legacy != "" {
		return seen.apply(plan.Adopt(n, now))
	}
	if seen.shown == nil || seen.shown.Version != n.Version {
		if seen.shown = seen.apply(n); seen.shown == n {
			seen.shown = nil
			return n
		}
	}
	return seen.shown
}

// sighted returns n with what was last seen of its VM.
func (k *Killer) sighted(n *fleet.Node) *fleet.Node {
	k.sightings.mu.Lock()
	defer k.sightings.mu.Unlock()
	return k.sightings.of(n).apply(n)
}

// survey brings the nodes up to date with what has been seen, has the clouds
// asked about the rest, and returns when a failed lookup is next due.
func (k *Killer) survey(nodes []*fleet.Node, troubles map[string]plan.Holdoff, tick bool, now time.Time) (next time.Time) {
	s := &k.sightings
	s.mu.Lock()
	defer s.mu.Unlock()
	if tick {
		s.since = now
	}
	if s.byName == nil || len(s.byName) > len(nodes)+len(nodes)/8 {
		kept := make(map[string]*sighting, len(nodes))
		for _, n := range nodes {
			if seen := s.of(n); seen != nil {
				kept[n.Name] = seen
			}
		}
		s.byName = kept
	}
	for i, n := range nodes {
		seen := s.of(n)
		if s.due(n, seen, now) {
			k.tasks.ensure(taskKey{surveyJob, n.Cloud()}, func() stepFunc { return k.surveyStep(n.Cloud()) })
		} else if seen != nil {
			next = fleet.Earliest(next, seen.retry)
		}
		if seen != nil && seen.err != nil && n.Scope.Managed && troubles[n.Name].Why == "" {
			troubles[n.Name] = plan.Holdoff{Why: "its VM cannot be looked up: " + seen.err.Error(), Permanent: lasting(seen.err)}
		}
		if !n.Retiring() {
			nodes[i] = seen.show(n, now)
		}
	}
	return next
}

// surveyStep asks one cloud about all of its nodes that are due.
func (k *Killer) surveyStep(name string) stepFunc {
	return func(ctx context.Context) (time.Time, error) {
		now, all := k.now(), k.Cluster.Snapshot().Nodes
		nodes := all[:0]
		k.sightings.mu.Lock()
		for _, n := range all {
			if n.Cloud() == name && k.sightings.due(n, k.sightings.of(n), now) {
				nodes = append(nodes, n)
			}
		}
		k.sightings.mu.Unlock()

		var failure error
		answered := make(map[*fleet.Node]bool, len(nodes))
		k.cloud(name).LookupAll(ctx, nodes, func(n *fleet.Node, vm fleet.VM, err error) {
			answered[n] = true
			if _, err = k.learn(n, vm, err, now); err != nil && !lasting(err) && !errors.Is(err, fleet.ErrGone) {
				failure = err
			}
			if n.Retiring() {
				k.tasks.hurry(taskKey{retireJob, n.Name})
			}
		})
		for _, n := range nodes {
			if !answered[n] {
				_, _ = k.learn(n, fleet.VM{}, nil, now)
			}
		}
		k.retrying(ctx, nil, "look up VMs", failure)
		return finished, nil
	}
}

// lookup asks the cloud about one node's VM.
func (k *Killer) lookup(ctx context.Context, n *fleet.Node) (fleet.VM, error) {
	now := k.now()
	vm, err := k.cloud(n.Cloud()).Lookup(ctx, n)
	return k.learn(n, vm, err, now)
}

// learn takes note of a cloud's answer, and returns what we make of it.
func (k *Killer) learn(n *fleet.Node, vm fleet.VM, err error, asked time.Time) (fleet.VM, error) {
	denied := n.Scope.Managed && errors.Is(err, fleet.ErrDenied)
	if denied {
		vm, err = assume(n, asked), nil
	}
	seen := &sighting{of: machineOf(n), vm: vm, err: err, asked: asked}

	s := &k.sightings
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.of(n)
	if old != nil && old.asked.After(asked) {
		return vm, err
	}
	if err != nil && !lasting(err) {
		if seen.failures = 1; old != nil {
			seen.failures += old.failures
			seen.vm = old.vm // a failing source is never read as "cancelled"
		}
		seen.retry = k.now().Add(2 * backoff(seen.failures, err))
	}
	s.byName[n.Name] = seen
	if denied && !s.warned {
		s.warned = true
		k.emit(nil, fleet.Event{Reason: fleet.ReasonLimitedRole, Warning: true, Message: "The cloud role may not read VMs, so each Node's own age, " +
			"instance id and pool label are trusted, and an accepted deletion is taken as done. `node-recycler check` shows the full role"})
	}
	if err != nil || old != nil && old.err != nil || seen.apply(n) != n {
		k.replan()
	}
	return vm, err
}

// assume takes the Node's word for its VM, except where we know better.
func assume(n *fleet.Node, now time.Time) fleet.VM {
	vm, old := n.AssumedVM(), n.State.VM
	switch {
	case !old.Known():
	case n.InstanceID != "" && old.ID != "" && n.InstanceID != old.ID:
		vm.Started = now.Truncate(time.Second) // a new VM on an old Node
	case old.ID == "":
		vm.Started = old.Started
	default:
		vm = old // a role that is being edited unsays nothing
		vm.Assumed, vm.Terminates = true, fleet.Earliest(old.Terminates, n.Terminates)
	}
	vm.Running = n.Ready
	return vm
}

func (k *Killer) cloud(name string) fleet.Cloud {
	if cloud, ok := k.Clouds[name]; ok {
		return cloud
	}
	return noCloud{}
}

// noCloud stands for a providerID that names no cloud that we know.
type noCloud struct{}

func (c noCloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	for _, n := range nodes {
		vm, err := c.Lookup(ctx, n)
		found(n, vm, err)
	}
}

func (noCloud) Lookup(_ context.Context, n *fleet.Node) (fleet.VM, error) {
	return fleet.VM{}, fmt.Errorf("%w: providerID %q names neither gce:// nor aws://", fleet.ErrRefused, n.ProviderID)
}

func (noCloud) Delete(context.Context, *fleet.Node, fleet.Deletion) (string, error) {
	return "", fleet.ErrRefused
}

func (noCloud) Poll(context.Context, *fleet.Node, string) (bool, error) { return false, fleet.ErrGone }

func (noCloud) GroupSize(context.Context, string) (int, error) { return 0, fleet.ErrRefused }
