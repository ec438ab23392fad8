package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// Cluster is a Client with a watched cache. It implements killer.Cluster.
type Cluster struct {
	*Client
	ctx context.Context // ends the watches, which outlive the calls that start them

	nodes       *watcher[fleet.Node]
	configMap   *watcher[corev1.ConfigMap]
	ledgerQueue ledgerQueue
	attachments *lazyWatch[attachment]
	room        *room
	podWatches  sync.Map // of *podWatch, by node
	podsChanged func(node string)

	namespaces *namespaceCache // nil without WatchNamespaces
	objects    *workloadObjects
	replicas   *replicaWatches
	expendable atomic.Pointer[expendablePods]

	knownMu sync.Mutex
	known   knownLedger
}

// Watch keeps a cache of the Nodes, the ledger and the placeholders until ctx ends.
//
// changed gets the name of a node that has been added, deleted or changed in a
// field that we keep, also by our own write, or one of whose placeholders has
// changed. It gets "" when the ConfigMap or Snapshot.Stale has changed.
// podsChanged gets the name of a node under WatchPods, or of a watcher of WatchReplicas.
// Both are called once the cache shows the change, from many
// goroutines, also before Watch returns, and possibly after our own write has
// returned. They must not block.
func (c *Client) Watch(ctx context.Context, changed, podsChanged func(node string)) *Cluster {
	nodes := cache.NewListWatchFromClient(c.core.RESTClient(), "nodes", metav1.NamespaceAll, fields.Everything())
	configMap := cache.NewListWatchFromClient(c.core.RESTClient(), "configmaps", c.namespace, fields.OneTermEqualSelector(metav1.ObjectNameField, Name))
	trim := func(o metav1.Object) *fleet.Node { return c.reader.Node(o.(*corev1.Node)) }
	whole := func(o metav1.Object) *corev1.ConfigMap { return o.(*corev1.ConfigMap) }
	k := &Cluster{
		ctx:         ctx,
		Client:      c,
		nodes:       newWatcher(c, "nodes", nodes, trim, (*fleet.Node).Same),
		configMap:   newWatcher(c, "configmap "+c.ledgerKey(), configMap, whole, sameData),
		attachments: c.newAttachments(),
		room:        c.newRoom(changed),
		podsChanged: podsChanged,
		objects:     c.newWorkloadObjects(),
	}
	k.replicas = c.newReplicaWatches(k.objects, podsChanged)
	otherChanged := func() { changed("") }
	k.nodes.staleChanged = otherChanged
	k.nodes.changed = func(n *fleet.Node) { k.room.notify(n.Name, changed) }
	k.configMap.staleChanged = otherChanged
	k.configMap.changed = func(*corev1.ConfigMap) {
		k.knownLedger()
		otherChanged()
	}

	// Notices arrive through these watches, so their lists are urgent.
	urgent := fleet.WithPriority(ctx, fleet.Urgent)
	go k.nodes.run(urgent, "")
	go k.configMap.run(urgent, "")
	go k.room.run(fleet.WithPriority(ctx, fleet.Background), "")
	return k
}

// WaitSynced returns once the cache has been filled. It fails only when ctx
// ends, and its error then includes the last failure of a watch.
func (k *Cluster) WaitSynced(ctx context.Context) error {
	for _, synced := range []chan struct{}{k.nodes.synced, k.configMap.synced} {
		select {
		case <-synced:
		case <-ctx.Done():
			return fmt.Errorf("read the cluster: %w", errors.Join(ctx.Err(), k.stale()))
		}
	}
	return nil
}

// CatchUp returns once the cache holds every write made before the call. A new
// leader needs that, because its watches may not yet show the last leader's writes.
func (k *Cluster) CatchUp(ctx context.Context) error {
	if _, err := k.nodes.list(ctx, ""); err != nil {
		return err
	}
	_, _ = k.room.list(ctx, "") // A leader can begin without the placeholders, whose watch keeps trying.
	_, err := k.configMap.list(ctx, "")
	return err
}

func (k *Cluster) stale() error { return cmp.Or(k.nodes.stale(), k.configMap.stale()) }

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Snapshot is the cluster as the cache knows it, our own writes included.
// A Node keeps its pointer for as long as its resourceVersion is the same.
func (k *Cluster) Snapshot() fleet.Snapshot {
	stale := k.Stale()
	snapshot := fleet.Snapshot{Nodes: k.nodes.values(), Ledger: k.Ledger(), Stale: stale}
	if k.namespaces != nil {
		snapshot.Namespaces = *k.namespaces.latest.Load()
	}
	return snapshot
}

// Stale reports whether a watch is broken, so that others' changes may be missing.
func (k *Cluster) Stale() bool {
	return k.stale() != nil || !closed(k.nodes.synced) || !closed(k.configMap.synced)
}

// Node returns nil if the cache has none of that name.
func (k *Cluster) Node(name string) *fleet.Node { return k.nodes.get(name) }

// Refresh reads a Node from the API server into the cache.
func (k *Cluster) Refresh(ctx context.Context, name string) (*fleet.Node, error) {
	if _, err := k.getAndStore(ctx, name); err != nil {
		return nil, err
	}
	if n := k.Node(name); n != nil {
		return n, nil
	}
	return nil, fmt.Errorf("get node %q: %w", name, fleet.ErrGone)
}

func (k *Cluster) getAndStore(ctx context.Context, name string) (*corev1.Node, error) {
	cached := k.Node(name)
	full, err := k.GetFullNode(ctx, name)
	switch {
	case err == nil:
		k.nodes.put(full)
	case errors.Is(err, fleet.ErrGone) && cached != nil:
		k.nodes.tombstone(name, cached.UID)
	}
	return full, err
}

// Mark changes the marks of n to want in one conditional patch.
func (k *Cluster) Mark(ctx context.Context, n *fleet.Node, want fleet.Marks) (*fleet.Node, error) {
	if err := mayWrite(n); err != nil {
		return nil, err
	}
	annotations := edits{fleet.StateAnnotation: nil}
	if !want.State.Empty() {
		text, err := fleet.EncodeState(want.State)
		if err != nil {
			return nil, fmt.Errorf("node %q: %w", n.Name, err)
		}
		annotations[fleet.StateAnnotation] = &text
	}
	// A request that we could not read stays, because a later release may have written it.
	if want.Request.ID == "" && n.Request.ID != "" {
		annotations[fleet.RequestAnnotation] = nil
	}
	if want.Legacy == "" {
		annotations[fleet.LegacyAnnotation] = nil
	}
	p, err := marksPatch(ctx, k.getAndStore, n, want, annotations)
	if err != nil {
		return nil, err
	}
	full, err := send[*corev1.Node](ctx, k.Client, fmt.Sprintf("patch node %q", n.Name), once(k.patchRequest("nodes", n.Name, p)))
	if errors.Is(err, fleet.ErrGone) {
		k.nodes.tombstone(n.Name, n.UID)
	}
	if err != nil {
		return nil, err
	}
	return k.nodes.put(full), nil
}

// DeleteNode deletes n if it still has its UID and Version. A Node that a
// finalizer holds stays in the cache, as Removing.
func (k *Cluster) DeleteNode(ctx context.Context, n *fleet.Node) error {
	if err := mayWrite(n); err != nil {
		return err
	}
	opts := &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: new(types.UID(n.UID)), ResourceVersion: &n.Version}}
	request := once(k.core.RESTClient().Delete()).Resource("nodes").Name(n.Name).Body(opts)
	reply, err := send[runtime.Object](ctx, k.Client, fmt.Sprintf("delete node %q", n.Name), request)
	if held, ok := reply.(*corev1.Node); ok && len(held.Finalizers) > 0 {
		k.nodes.put(held)
	} else if fleet.IgnoreGone(err) == nil {
		k.nodes.tombstone(n.Name, n.UID)
	}
	return err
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
	full, err := k.updateNotices(fleet.WithPriority(ctx, fleet.Urgent), k.getAndStore, node, annotation, change)
	if err == nil {
		k.nodes.put(full)
	}
	return err
}
