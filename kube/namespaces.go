package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"node-recycler/internal/fleet"
)

// This file reads the Namespaces that have the fleet.AvoidHoursAnnotation. namespacepods.go finds the nodes that run their pods.

const (
	// maxAvoidHours is the longest annotation that is used, in bytes.
	maxAvoidHours = 4096
	// maxNamespaces is how many annotations are used. Each needs a watch of its namespace's pods.
	maxNamespaces = 500
)

// annotatedNamespace is what we keep of a Namespace.
type annotatedNamespace struct {
	fleet.Namespace
	created time.Time
}

// trimNamespace returns nil for a Namespace that has no rules.
func trimNamespace(full *metav1.PartialObjectMetadata) *annotatedNamespace {
	rules := full.Annotations[fleet.AvoidHoursAnnotation]
	if strings.TrimSpace(rules) == "" {
		return nil
	}
	namespace := fleet.Namespace{Name: full.Name, UID: string(full.UID)}
	if len(rules) > maxAvoidHours {
		namespace.Refused = fmt.Sprintf("it has %d bytes, and the limit is %d", len(rules), maxAvoidHours)
	} else {
		namespace.AvoidHours = rules
	}
	return &annotatedNamespace{namespace, full.CreationTimestamp.UTC()}
}

// newNamespaceWatch asks only for the metadata of the Namespaces.
func (c *Client) newNamespaceWatch() *lazyWatch[annotatedNamespace] {
	namespaces := c.metadata.Resource(corev1.SchemeGroupVersion.WithResource("namespaces"))
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return namespaces.List(ctx, opts)
	}
	api := &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: namespaces.Watch}
	w := newLazyWatch(c, "namespaces for the annotation "+fleet.AvoidHoursAnnotation, api, trimNamespace)
	w.pageSize = largePageSize
	return w
}

// limitNamespaces returns the Namespaces sorted by name, and refuses those past maxNamespaces.
// The oldest are used, so that a new Namespace cannot take the place of another.
func limitNamespaces(annotated []*annotatedNamespace) []fleet.Namespace {
	slices.SortFunc(annotated, func(a, b *annotatedNamespace) int {
		return cmp.Or(a.created.Compare(b.created), strings.Compare(a.Name, b.Name))
	})
	var list []fleet.Namespace
	used := 0
	for _, a := range annotated {
		namespace := a.Namespace
		if namespace.Refused == "" && used == maxNamespaces {
			namespace.AvoidHours = ""
			namespace.Refused = fmt.Sprintf("%d older Namespaces have this annotation, which is the limit", maxNamespaces)
		}
		if namespace.Refused == "" {
			used++
		}
		list = append(list, namespace)
	}
	slices.SortFunc(list, func(a, b fleet.Namespace) int { return strings.Compare(a.Name, b.Name) })
	return list
}

// usedNames returns the sorted names of the Namespaces that are not refused.
func usedNames(list []fleet.Namespace) (names []string) {
	for _, namespace := range list {
		if namespace.Refused == "" {
			names = append(names, namespace.Name)
		}
	}
	return names
}

// ReadNamespaces returns the Namespaces and NamespacesOn of a fleet.Snapshot, without watching.
// A command has to work without them, so any failure gives the state fleet.Unreadable.
func (c *Client) ReadNamespaces(ctx context.Context) (fleet.Namespaces, map[string][]string) {
	ctx, stop := context.WithCancel(fleet.WithPriority(ctx, fleet.Background))
	defer stop()
	annotated := c.newNamespaceWatch()
	if _, err := annotated.list(ctx, ""); err != nil {
		return fleet.Namespaces{State: fleet.Unreadable}, nil
	}
	list, onNodes := limitNamespaces(annotated.values()), newNamespacesByNode(func(string) {})
	names := usedNames(list)
	c.Parallel(ctx, len(names), func(ctx context.Context, i int) {
		if _, err := c.newMovingPodsWatch(ctx, names[i], onNodes).list(ctx, ""); err != nil {
			stop()
		}
	})
	if ctx.Err() != nil {
		return fleet.Namespaces{List: list, State: fleet.Unreadable}, nil
	}
	return fleet.Namespaces{List: list}, onNodes.all()
}

// namespaceCache watches the annotated Namespaces, and the pods of each one that is used.
type namespaceCache struct {
	client    *Client
	annotated *lazyWatch[annotatedNamespace]
	onNodes   *namespacesByNode
	// pods has the watches by namespace. Only run uses it.
	pods map[string]*movingPodsWatch

	// outdated has a value if latest has to be made again.
	outdated chan struct{}
	latest   atomic.Pointer[fleet.Namespaces]
	changed  func()
}

// WatchNamespaces keeps Snapshot.Namespaces and NamespacesOn up to date. It does not wait for any list.
// Call it at most once, before other goroutines use the Cluster.
//
// listChanged is called when Snapshot.Namespaces has changed, and nodeChanged when the result of
// NamespacesOn has. They must not block. NamespacesOn may name a Namespace before the list has it.
func (k *Cluster) WatchNamespaces(listChanged func(), nodeChanged func(node string)) {
	c := &namespaceCache{
		client: k.Client, annotated: k.newNamespaceWatch(), onNodes: newNamespacesByNode(nodeChanged),
		pods: map[string]*movingPodsWatch{}, outdated: make(chan struct{}, 1), changed: listChanged,
	}
	c.latest.Store(&fleet.Namespaces{State: fleet.Reading})
	c.annotated.changed = func(*annotatedNamespace) { c.markOutdated() }
	c.annotated.staleChanged = c.markOutdated
	k.namespaces = c
	go c.run(fleet.WithPriority(k.ctx, fleet.Background))
}

// NamespacesOn returns the sorted names of the annotated Namespaces that have a pod on the node which a drain
// would move. It makes no request, and needs WatchNamespaces. The result must not be changed.
func (k *Cluster) NamespacesOn(node string) []string { return k.namespaces.onNodes.get(node) }

// NamespacesOnAll returns fleet.Snapshot.NamespacesOn. It makes no request, and needs WatchNamespaces.
func (k *Cluster) NamespacesOnAll() map[string][]string { return k.namespaces.onNodes.all() }

func (c *namespaceCache) markOutdated() {
	select {
	case c.outdated <- struct{}{}:
	default:
	}
}

func (c *namespaceCache) run(ctx context.Context) {
	c.annotated.start(ctx)
	<-c.annotated.answered
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.outdated:
			c.update(ctx)
		}
	}
}

// update starts and stops the watches of pods, and then stores the list. So the pods of a Namespace are known when it appears there.
func (c *namespaceCache) update(ctx context.Context) {
	next := fleet.Namespaces{List: limitNamespaces(c.annotated.values())}
	names := usedNames(next.List)
	for name, pods := range c.pods {
		if _, used := slices.BinarySearch(names, name); !used {
			pods.stop()
			c.onNodes.removeNamespace(name)
			delete(c.pods, name)
		}
	}
	readable := c.annotated.readable()
	for _, name := range names {
		if c.pods[name] == nil {
			c.pods[name] = c.watchPods(ctx, name)
		}
		readable = readable && c.pods[name].readable()
	}
	if !readable {
		next.State = fleet.Unreadable
	}
	if ctx.Err() == nil && !c.latest.Swap(&next).Equal(next) {
		c.changed()
	}
}

// watchPods returns once the first list has been answered. With one such list at a time, the reads of a drain never queue behind them.
func (c *namespaceCache) watchPods(ctx context.Context, namespace string) *movingPodsWatch {
	ctx, stop := context.WithCancel(ctx)
	pods := &movingPodsWatch{c.client.newMovingPodsWatch(ctx, namespace, c.onNodes), stop}
	pods.staleChanged = c.markOutdated
	pods.start(ctx)
	<-pods.answered
	return pods
}
