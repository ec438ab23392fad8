package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
)

// Cluster is a Client with a watched cache. It implements killer.Cluster.
type Cluster struct {
	*Client
	attachments attachments

	nodes        *watcher[fleet.Node, *corev1.NodeList]
	ledger       *watcher[storedLedger, *corev1.ConfigMapList]
	nodesSynced  chan struct{}
	ledgerSynced chan struct{}

	ledgerQueue ledgerQueue
	pods        podWatches
}

// Watch keeps a cache of the Nodes and the ledger until ctx ends.
//
// changed gets the name of a node that has come, gone or changed in what we
// keep, unless Mark or DeleteNode did it, and "" when the ledger, the steering
// or staleness has changed. podsChanged gets the name of a node under
// WatchPods. Both are called from many goroutines, also before Watch returns,
// and must not block. Either may be nil.
func (c *Client) Watch(ctx context.Context, changed, podsChanged func(node string)) *Cluster {
	if changed == nil {
		changed = func(string) {}
	}
	if podsChanged == nil {
		podsChanged = func(string) {}
	}
	other := func() { changed("") }
	trim := func(o metav1.Object) *fleet.Node { return c.reader.Node(o.(*corev1.Node)) }

	k := &Cluster{
		Client: c,
		nodes: &watcher[fleet.Node, *corev1.NodeList]{
			mirror: newMirror(trim, (*fleet.Node).Same, changed),
			client: c, what: "nodes", api: c.core.Nodes(), turned: other,
		},
		ledger: &watcher[storedLedger, *corev1.ConfigMapList]{
			mirror: newMirror(readLedger, (*storedLedger).same, func(string) { other() }),
			client: c, what: "configmap " + c.ledgerKey(), api: c.core.ConfigMaps(c.namespace), turned: other,
			opts: metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, Name).String()},
		},
		nodesSynced:  make(chan struct{}),
		ledgerSynced: make(chan struct{}),
		ledgerQueue:  ledgerQueue{turn: make(chan struct{}, 1)},
		pods:         podWatches{ctx: ctx, changed: podsChanged, byNode: map[string]*podWatch{}},
	}
	k.nodes.steady = true // or a plan would soon pin a second copy of every Node
	go k.nodes.run(ctx, "", sync.OnceFunc(func() { close(k.nodesSynced) }))
	go k.ledger.run(ctx, "", sync.OnceFunc(func() { close(k.ledgerSynced) }))
	return k
}

// WaitSynced returns once the cache has been filled. It fails only when ctx
// ends, and then says what was in the way.
func (k *Cluster) WaitSynced(ctx context.Context) error {
	for _, synced := range []chan struct{}{k.nodesSynced, k.ledgerSynced} {
		select {
		case <-synced:
		case <-ctx.Done():
			if err := k.broken(); err != nil {
				return fmt.Errorf("%w while reading the cluster: %w", ctx.Err(), err)
			}
			return fmt.Errorf("%w while reading the cluster", ctx.Err())
		}
	}
	return nil
}

// CatchUp returns once the cache holds every write made before the call. A new
// leader needs that, as its watches may lag its predecessor's last writes.
func (k *Cluster) CatchUp(ctx context.Context) error {
	if _, err := k.nodes.list(ctx); err != nil {
		return err
	}
	_, err := k.ledger.list(ctx)
	return err
}

func (k *Cluster) broken() error { return cmp.Or(k.nodes.broken(), k.ledger.broken()) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Snapshot is the cluster as the cache knows it, our own writes included. A
// Version in it may be that of the last change in what we keep: to write, use Node.
func (k *Cluster) Snapshot() fleet.Snapshot {
	stale := k.broken() != nil || !closed(k.nodesSynced) || !closed(k.ledgerSynced)
	nodes := k.nodes.values()
	sortNodes(nodes)
	return fleet.Snapshot{Nodes: nodes, Ledger: k.Ledger(), Stale: stale}
}

// Node returns nil if the cache has none of that name.
func (k *Cluster) Node(name string) *fleet.Node {
	e := k.nodes.entry(name)
	if e.value == nil || e.version == 0 || e.version == parseVersion(e.value.Version) {
		return e.value
	}
	latest := *e.value
	latest.Version = e.version.String()
	return &latest
}

// Refresh reads a Node from the API server into the cache.
func (k *Cluster) Refresh(ctx context.Context, name string) (*fleet.Node, error) {
	full, err := k.reread(ctx, name)
	if err != nil {
		return nil, err
	}
	if n := k.Node(name); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("get node %q: %w", full.Name, fleet.ErrGone)
}

func (k *Cluster) reread(ctx context.Context, name string) (*corev1.Node, error) {
	cached := k.Node(name)
	full, err := k.getNode(ctx, name)
	switch {
	case err == nil:
		k.nodes.put(full)
	case errors.Is(err, fleet.ErrGone) && cached != nil:
		k.nodes.bury(name, cached.UID)
	}
	return full, err
}

// Mark changes the marks of n to want in one conditional patch.
func (k *Cluster) Mark(ctx context.Context, n *fleet.Node, want fleet.Marks) (*fleet.Node, error) {
	if err := mayWrite(n); err != nil {
		return nil, err
	}
	p, err := marksPatch(n, want)
	if err != nil {
		return nil, err
	}
	return k.nodes.quietly(n.Name, func() (*fleet.Node, error) {
		full, err := send[*corev1.Node](ctx, k.Client, fmt.Sprintf("patch node %q", n.Name), once(k.patchRequest("nodes", n.Name, p)))
		return k.keep(n, full, err)
	})
}

// DeleteNode deletes n if it still has its UID and Version. A Node that a
// finalizer holds stays in the cache, as Removing.
func (k *Cluster) DeleteNode(ctx context.Context, n *fleet.Node) error {
	if err := mayWrite(n); err != nil {
		return err
	}
	opts := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(types.UID(n.UID)), ResourceVersion: &n.Version}}
	_, err := k.nodes.quietly(n.Name, func() (*fleet.Node, error) {
		held, err := Fetch(ctx, k.Client, fmt.Sprintf("delete node %q", n.Name), func(ctx context.Context) (*corev1.Node, error) {
			reply, err := once(k.core.RESTClient().Delete()).Resource("nodes").Name(n.Name).Body(opts).Do(ctx).Get()
			if full, ok := reply.(*corev1.Node); ok && len(full.Finalizers) > 0 {
				return full, nil
			}
			return nil, err
		})
		return k.keep(n, held, err)
	})
	return err
}

// keep stores the reply to a write to n, in which no Node means that it is gone.
func (k *Cluster) keep(n *fleet.Node, reply *corev1.Node, err error) (*fleet.Node, error) {
	if err == nil && reply != nil {
		return k.nodes.put(reply), nil
	}
	if ignoreGone(err) == nil {
		k.nodes.bury(n.Name, n.UID)
	}
	return nil, err
}

func mayWrite(n *fleet.Node) error {
	switch {
	case n.Version == "":
		return fmt.Errorf("node %q: %w: it was not read from the cluster", n.Name, fleet.ErrRefused)
	case n.NewerFormat:
		return fmt.Errorf("node %q: %w: its state was %w", n.Name, fleet.ErrRefused, fleet.ErrNewerFormat)
	}
	return nil
}

// UpdateNotices is Client.UpdateNotices, with the result in the cache. It is
// always urgent, because the notice may be.
func (k *Cluster) UpdateNotices(ctx context.Context, node, annotation string, change func(n *fleet.Node, old []fleet.Notice) []fleet.Notice) error {
	full, err := k.updateNotices(fleet.WithPriority(ctx, fleet.Urgent), k.reread, node, annotation, change)
	if err == nil {
		k.nodes.put(full)
	}
	return err
}
