// Package vmcache remembers what the clouds last said about each node's VM, and
// decides when to ask again. It writes nothing to the cluster.
package vmcache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/killer/events"
	"node-recycler/killer/queue"
)

// Cache is safe for concurrent use. Set its exported fields before the first use.
type Cache struct {
	Clouds map[string]fleet.Cloud // by fleet.Node.Cloud
	// Unmanaged also looks up nodes that are not managed, for their maintenance events.
	Unmanaged bool
	Now       func() time.Time
	Events    events.Recorder
	// Changed is called when an answer may change a node's plan, and Refreshed when Refresh has one for a node that is retiring.
	Changed, Refreshed func(node string)

	mu      sync.Mutex
	entries map[string]*entry // by node name
	// wanted names the nodes to look up, by cloud.
	wanted map[string][]string
	// expired is the time before which every answer is out of date.
	expired time.Time
}

type entry struct {
	machine  machine
	vm       fleet.VM // unknown if the cloud has never described it
	err      error
	asked    time.Time
	failures int
	retryAt  time.Time
	// failsSince is when the lookups began to fail. That a VM is gone is no failure.
	failsSince time.Time
}

// machine is everything in a Node that shows which VM it runs on.
type machine struct{ uid, providerID, bootID, instanceID string }

func machineOf(n *fleet.Node) machine { return machine{n.UID, n.ProviderID, n.BootID, n.InstanceID} }

// entryFor returns nil unless there is an entry for the machine that n runs on now.
func (c *Cache) entryFor(n *fleet.Node) *entry {
	if e := c.entries[n.Name]; e != nil && e.machine == machineOf(n) {
		return e
	}
	return nil
}

// apply returns n with the entry's VM. A node that is not managed gets no state of
// ours until the cloud has a notice for it.
func (e *entry) apply(n *fleet.Node) *fleet.Node {
	if e == nil || !e.vm.Known() || !n.Scope.Managed && len(e.vm.Notices) == 0 && !n.State.VM.Known() {
		return n
	}
	return n.WithVM(e.vm)
}

// Apply returns n with the latest known VM in its state, or n itself if it has that.
func (c *Cache) Apply(n *fleet.Node) *fleet.Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entryFor(n).apply(n)
}

// Status is what the cache knows of one node's VM.
type Status struct {
	// Due means that the VM should be looked up now. Otherwise RetryAt is when a failed lookup is due again.
	Due     bool
	RetryAt time.Time
	// Err is the error of the last lookup. FailsSince is when the lookups began to fail.
	Err        error
	FailsSince time.Time

	entry *entry
}

// Apply is Cache.Apply for the node that s describes.
func (s *Status) Apply(n *fleet.Node) *fleet.Node { return s.entry.apply(n) }

// Status returns what is known of a node's VM.
func (c *Cache) Status(n *fleet.Node, now time.Time) Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch e := c.entryFor(n); {
	case !n.Scope.Managed && (!n.Scope.Filtered || !c.Unmanaged):
		return Status{entry: e}
	case e == nil:
		return Status{Due: true}
	case e.asked.Before(c.expired) || !e.retryAt.IsZero() && !now.Before(e.retryAt):
		return Status{Due: true, Err: e.err, FailsSince: e.failsSince, entry: e}
	default:
		return Status{RetryAt: e.retryAt, Err: e.err, FailsSince: e.failsSince, entry: e}
	}
}

// Expire makes every entry due, and drops those of nodes that are not in the list.
func (c *Cache) Expire(nodes []*fleet.Node, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	kept := make(map[string]*entry, len(nodes))
	for _, n := range nodes {
		if e := c.entryFor(n); e != nil {
			kept[n.Name] = e
		}
	}
	c.entries, c.expired = kept, now
}

// Ask has the next Refresh of its cloud look up a node's VM.
func (c *Cache) Ask(n *fleet.Node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wanted == nil {
		c.wanted = map[string][]string{}
	}
	c.wanted[n.Cloud()] = append(c.wanted[n.Cloud()], n.Name)
}

// Refresh looks up the VMs that have been asked for on one cloud, if they are still due. find returns the latest Node of a name, or nil.
func (c *Cache) Refresh(ctx context.Context, cloud string, find func(name string) *fleet.Node) {
	c.mu.Lock()
	names := slices.Compact(slices.Sorted(slices.Values(c.wanted[cloud])))
	delete(c.wanted, cloud)
	c.mu.Unlock()

	now := c.Now()
	var nodes []*fleet.Node
	for _, name := range names {
		if n := find(name); n != nil && n.Cloud() == cloud && c.Status(n, now).Due {
			nodes = append(nodes, n)
		}
	}
	if len(nodes) == 0 {
		return
	}
	var failure error
	answered := make(map[*fleet.Node]bool, len(nodes))
	c.Cloud(cloud).LookupAll(ctx, nodes, func(n *fleet.Node, vm fleet.VM, err error) {
		answered[n] = true
		_, err = c.record(n, vm, err, now)
		if fleet.IgnoreGone(err) != nil && !fleet.Permanent(err) {
			failure = err
		}
		if n.Retiring() {
			c.Refreshed(n.Name)
		}
	})
	for _, n := range nodes {
		if !answered[n] {
			_, _ = c.record(n, fleet.VM{}, nil, now)
		}
	}
	c.Events.Retrying(ctx, nil, "look up VMs", failure)
}

// Lookup asks the cloud about one node's VM now. Under a role that may only
// delete, it returns an assumed VM.
func (c *Cache) Lookup(ctx context.Context, n *fleet.Node) (fleet.VM, error) {
	now := c.Now()
	vm, err := c.Cloud(n.Cloud()).Lookup(ctx, n)
	if ctx.Err() != nil {
		return fleet.VM{}, ctx.Err()
	}
	return c.record(n, vm, err, now)
}

func (c *Cache) record(n *fleet.Node, vm fleet.VM, err error, asked time.Time) (fleet.VM, error) {
	denied := n.Scope.Managed && errors.Is(err, fleet.ErrDenied)
	if denied {
		vm, err = Assume(n, asked), nil
	}
	if c.store(n, &entry{machine: machineOf(n), vm: vm, err: err, asked: asked}, denied) {
		c.Changed(n.Name)
	}
	return vm, err
}

func (c *Cache) store(n *fleet.Node, e *entry, denied bool) (changed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	old := c.entryFor(n)
	if old != nil && old.asked.After(e.asked) {
		return false
	}
	if e.err != nil && !fleet.Permanent(e.err) {
		e.failures = 1
		if old != nil {
			// Keep the last answer, so that a failure is never read as a cancelled notice.
			e.failures, e.vm = old.failures+1, old.vm
		}
		e.retryAt = c.Now().Add(2 * queue.Backoff(e.failures, e.err))
	}
	if fleet.IgnoreGone(e.err) != nil {
		e.failsSince = e.asked
		if old != nil {
			e.failsSince = fleet.Earliest(old.failsSince, e.asked)
		}
	}
	c.entries[n.Name] = e
	if denied && c.Events.IsNew(events.Key{What: "delete-only role"}) {
		c.Events.Emit(nil, fleet.Event{Reason: fleet.ReasonLimitedRole, Warning: true, Message: "The cloud role may not read VMs, so each Node's own age, " +
			"instance id and pool label are trusted, and an accepted deletion is taken as done. `node-recycler check` shows the full role"})
	}
	return e.err != nil || old != nil && old.err != nil || e.apply(n) != n
}

// longestBoot is how long a VM may take to become a Ready node.
const longestBoot = 10 * time.Minute

// Assume describes a VM from its Node, and from anything that the cloud said earlier.
func Assume(n *fleet.Node, now time.Time) fleet.VM {
	vm, old := n.AssumedVM(), n.State.VM
	switch {
	case !old.Known():
	case n.InstanceID != "" && old.ID != "" && n.InstanceID != old.ID:
		// A new VM has taken over an old Node. It may have started as soon as the old VM ended.
		vm.Started = fleet.Earliest(now, old.Deadline())
		if n.ReadySince.Sub(old.Started) > longestBoot { // otherwise it is about the old VM
			vm.Started = fleet.Earliest(vm.Started, n.ReadySince)
		}
		if r := n.State.Retirement; r != nil && (r.Phase != fleet.Waiting || r.Kind.Immediate()) {
			vm.Started = fleet.Earliest(vm.Started, cmp.Or(r.Drained, r.Started))
		}
		vm.Started = vm.Started.Truncate(time.Second)
	case old.ID == "":
		vm.Started = old.Started
	default:
		// Keep what we knew of the VM after a 403, as someone may be editing the role.
		vm = old
		vm.Assumed, vm.Terminates = true, fleet.Earliest(old.Terminates, n.Terminates)
	}
	vm.Running = n.Ready
	return vm
}

// Cloud returns the cloud with this providerID scheme, or one that refuses everything.
func (c *Cache) Cloud(scheme string) fleet.Cloud {
	if cloud, ok := c.Clouds[scheme]; ok {
		return cloud
	}
	return unknownCloud{}
}

type unknownCloud struct{}

func (c unknownCloud) LookupAll(ctx context.Context, nodes []*fleet.Node, found func(*fleet.Node, fleet.VM, error)) {
	for _, n := range nodes {
		vm, err := c.Lookup(ctx, n)
		found(n, vm, err)
	}
}

func (unknownCloud) Lookup(_ context.Context, n *fleet.Node) (fleet.VM, error) {
	return fleet.VM{}, fmt.Errorf("%w: providerID %q names no cloud that is supported", fleet.ErrRefused, n.ProviderID)
}

func (unknownCloud) Delete(context.Context, *fleet.Node, fleet.Deletion) (string, error) {
	return "", fleet.ErrRefused
}

func (unknownCloud) Poll(context.Context, *fleet.Node, string) (bool, error) {
	return false, fleet.ErrGone
}

func (unknownCloud) GroupSize(context.Context, string) (int, error) { return 0, fleet.ErrRefused }

func (unknownCloud) GroupFailure(context.Context, string, time.Time) (string, error) {
	return "", fleet.ErrRefused
}
