package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/kube"
)

const (
	// podsTimeout is much longer than the grace period of the controller's pods.
	podsTimeout = 2 * time.Minute
	// leaseTimeout is long enough for the Lease of a leader that was killed to expire.
	leaseTimeout = 45 * time.Second
)

// Cleaned is what Cleanup did, or in a dry run would do.
type Cleaned struct {
	// Installed names a controller's Deployment that still exists, so that nothing was done.
	Installed string

	Stopped  bool           // the Deployment has no pods left
	Nodes    []MarkedNode   // sorted by name
	Skipped  map[string]int // how many Nodes were left alone, by their owner
	Deleted  []string       // such as "lease node-recycler/node-recycler"
	Warnings []string

	Placeholders int // how many were deleted
	// Reattached and Orphans are the namespace/names of detached pods. The orphans
	// were deleted, because no ReplicaSet would adopt them.
	Reattached, Orphans []string
	// Surges says, for each VM that SURGE may have left, how to remove it.
	Surges []string
}

// MarkedNode is a Node with marks that an installation or its agents wrote.
type MarkedNode struct {
	*fleet.Node
	Annotations []string
	// What undoing the marks does besides removing the annotations, and the taint of a Node that is Tainted.
	Uncordon, IncludeInLoadBalancers bool
}

func (n MarkedNode) marked() bool {
	return len(n.Annotations) > 0 || n.Uncordon || n.IncludeInLoadBalancers || n.Tainted
}

// Cleanup stops the named Deployment, if any, undoes this installation's marks on
// Nodes and pods, and deletes its placeholders, ConfigMap and Lease. It refuses while
// the controller holds the Lease. It does as much as it can before it fails, and can
// be repeated.
func (in *Installation) Cleanup(ctx context.Context, deployment string) (done Cleaned, err error) {
	if err := in.refuseMistypedNamespace(ctx, &done); err != nil {
		return done, err
	}
	if err := in.stopController(ctx, deployment, &done); err != nil {
		return done, err
	}
	err = in.undoMarks(ctx, &done)
	if err == nil {
		err = in.deleteState(ctx, &done)
	}
	return done, incomplete(err)
}

func incomplete(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the cleanup is not complete; fix this and run it again: %w", err)
}

func (in *Installation) undoMarks(ctx context.Context, done *Cleaned) error {
	return errors.Join(in.cleanCluster(ctx, done), in.reportSurges(ctx, done))
}

// deleteState is the last step of a cleanup, because a second attempt finds the namespace by the ConfigMap.
func (in *Installation) deleteState(ctx context.Context, done *Cleaned) error {
	if in.Config.DryRun {
		return nil
	}
	deleteConfigMap := in.Core().ConfigMaps(in.Namespace()).Delete
	if err := in.delete(ctx, "configmap", kube.HistoryName, deleteConfigMap, done); err != nil {
		return err
	}
	return errors.Join(
		in.delete(ctx, "lease", kube.Name, in.Leases().Delete, done),
		in.delete(ctx, "configmap", kube.Name, deleteConfigMap, done))
}

// refuseMistypedNamespace fails if -n names a namespace that has no ConfigMap, Lease or
// Node of ours, while another has a controller. POD_NAMESPACE cannot be mistyped.
func (in *Installation) refuseMistypedNamespace(ctx context.Context, done *Cleaned) error {
	if in.Config.Namespace == "" || in.NotFound == nil || errors.Is(in.NotFound, fleet.ErrDenied) {
		return nil
	}
	if err := in.readLease(ctx); err != nil || !in.noLease {
		return err
	}
	others := map[string]string{}
	if _, err := in.searchSettings(ctx, others); err != nil || len(others) == 0 {
		return err
	}
	nodes, err := in.ListNodes(ctx)
	if err != nil || slices.ContainsFunc(nodes, func(n *fleet.Node) bool { return n.State.Owner == in.Namespace() }) {
		return err
	}
	problem := fmt.Sprintf("nothing of ours is in namespace %s, and a different installation is in %s", in.Namespace(), strings.Join(slices.Sorted(maps.Keys(others)), ", "))
	if in.Config.DryRun {
		done.Warnings = append(done.Warnings, problem+", so a real cleanup would refuse")
		return nil
	}
	return fmt.Errorf("%s, so nothing was cleaned", problem)
}

// stopController fails if the controller still holds the Lease afterwards.
func (in *Installation) stopController(ctx context.Context, deployment string, done *Cleaned) error {
	// A controller can hold the Lease even though its ConfigMap was not found.
	err := in.readLease(ctx)
	if err != nil {
		return err
	}
	switch {
	case deployment == "" && in.leader != "":
		err = errTimedOut
	case deployment == "" && in.noLease && (in.NotFound == nil || errors.Is(in.NotFound, fleet.ErrDenied)):
		done.Warnings = append(done.Warnings, "no lease can be read, so a controller may still be running, and would mark the nodes again")
	case deployment != "" && !in.Config.DryRun:
		if err := in.stopDeployment(ctx, deployment); err != nil {
			return err
		}
		done.Stopped = true
		err = poll(ctx, leaseTimeout, func(ctx context.Context) (bool, error) {
			err := in.readLease(ctx)
			return in.leader == "", err
		})
	}
	switch {
	case !errors.Is(err, errTimedOut):
		return err
	case in.Config.DryRun:
		done.Warnings = append(done.Warnings, "a controller holds the lease, so a real cleanup would refuse; stop it first, or pass --stop-deployment")
		return nil
	}
	return fmt.Errorf("a controller in namespace %s still holds the lease (%s), so nothing was cleaned; stop it first, or name its Deployment with --stop-deployment",
		in.Namespace(), in.leader)
}

// stopDeployment scales a Deployment to 0 and waits until its pods are gone. It is
// not an error if the Deployment does not exist.
func (c Client) stopDeployment(ctx context.Context, name string) error {
	api, what := c.Apps().Deployments(c.Namespace()), "deployment "+c.Namespace()+"/"+name
	deployment, err := kube.Fetch(ctx, c.Client, "get "+what, func(ctx context.Context) (*appsv1.Deployment, error) {
		return api.Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return fleet.IgnoreGone(err)
	}
	err = c.Do(ctx, "scale "+what, func(ctx context.Context) error {
		return c.Apps().RESTClient().Patch(types.MergePatchType).Namespace(c.Namespace()).Resource("deployments").Name(name).
			SubResource("scale").Body([]byte(`{"spec":{"replicas":0}}`)).Do(ctx).Error()
	})
	if fleet.IgnoreGone(err) != nil {
		return err
	}
	var running []string
	err = poll(ctx, podsTimeout, func(ctx context.Context) (bool, error) {
		running, err = c.runningPods(ctx, metav1.FormatLabelSelector(deployment.Spec.Selector), func(pod *corev1.Pod) bool { return !c.IsSelf(pod) })
		return len(running) == 0, err
	})
	if errors.Is(err, errTimedOut) {
		return fmt.Errorf("%s is scaled to 0, but these pods have not gone: %s", what, strings.Join(running, ", "))
	}
	return err
}

// runningPods names the pods of our namespace that match the selector, are wanted and have not finished.
func (c Client) runningPods(ctx context.Context, selector string, wanted func(*corev1.Pod) bool) (running []string, err error) {
	err = c.EachPod(ctx, "list the controller's pods", c.Namespace(), metav1.ListOptions{LabelSelector: selector}, func(pod *corev1.Pod) {
		if wanted(pod) && !kube.Finished(pod) {
			running = append(running, pod.Name)
		}
	})
	return running, err
}

func (in *Installation) cleanCluster(ctx context.Context, done *Cleaned) error {
	var nodes []MarkedNode
	err := in.EachNode(ctx, func(full *corev1.Node) {
		if n := readMarks(full); n.marked() {
			nodes = append(nodes, n)
		}
	})
	if err != nil {
		return err
	}
	mayClean, err := in.ownersToClean(ctx, nodes)
	if err != nil {
		return err
	}
	// The pods go first, because only the Nodes name the installations that are gone.
	namespaces := map[string]bool{in.Namespace(): true}
	for _, n := range nodes {
		if owner := n.State.Owner; owner != "" && mayClean(owner) {
			namespaces[owner] = true
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		err = errors.Join(err, in.cleanPods(ctx, namespace, done))
	}
	return errors.Join(err, in.cleanNodes(ctx, nodes, mayClean, done))
}

func (in *Installation) cleanNodes(ctx context.Context, nodes []MarkedNode, mayClean func(owner string) bool, done *Cleaned) error {
	errs := make([]error, len(nodes))
	if !in.Config.DryRun {
		in.Parallel(fleet.WithPriority(ctx, fleet.Background), len(nodes), func(ctx context.Context, i int) {
			errs[i] = in.cleanNode(ctx, &nodes[i], mayClean)
		})
	}
	var failed []error
	done.Skipped = map[string]int{}
	for i, n := range nodes {
		switch {
		case fleet.IgnoreGone(errs[i]) != nil:
			failed = append(failed, errs[i])
		case errs[i] != nil || !n.marked():
			continue // someone else has deleted or cleaned it
		case !mayClean(n.State.Owner):
			done.Skipped[n.State.Owner]++
		case n.Cordoned && strings.Contains(n.Damage, "annotation "+fleet.StateAnnotation+":"):
			done.Warnings = append(done.Warnings, n.Name+": its state could not be read, so its cordon was left: if that was ours, run kubectl uncordon "+n.Name)
			fallthrough
		default:
			done.Nodes = append(done.Nodes, n)
		}
	}
	if len(failed) > 1 {
		return fmt.Errorf("%d nodes were not cleaned; the first: %w", len(failed), failed[0])
	}
	return cmp.Or(failed...)
}

// ownersToClean returns a function that says whether to clean the Nodes of an owner.
func (in *Installation) ownersToClean(ctx context.Context, nodes []MarkedNode) (func(owner string) bool, error) {
	others := map[string]string{}
	only, err := in.searchSettings(ctx, others)
	delete(others, in.Namespace())
	// Without the right to list ConfigMaps, which the chart's Job lacks, only its
	// Nodes show that there is another installation.
	alone := len(others) == 0 && (only == nil || !slices.ContainsFunc(nodes, func(n MarkedNode) bool { return in.ownedByAnother(n.Node) }))
	owners := map[string]bool{in.Namespace(): true}
	if err == nil && alone && only == nil && in.NotFound != nil && in.givenNamespace() == "" {
		// No ConfigMap was found, but a controller can run without one. An owner is
		// cleaned only if its Lease is known to have no leader.
		for _, n := range nodes {
			owner := n.State.Owner
			if _, known := owners[owner]; known || owner == "" {
				continue
			}
			leader, err := in.In(owner).Leader(ctx)
			if err != nil && !goneOrDenied(err) {
				return nil, err
			}
			owners[owner] = leader == "" && !errors.Is(err, fleet.ErrDenied)
			alone = alone && owners[owner]
		}
	}
	// Marks with no owner come from release 0.1.0, an agent or an operator, and may
	// be meant for the other installation.
	owners[""] = alone
	return func(owner string) bool { return owners[owner] }, err
}

func (in *Installation) ownedByAnother(n *fleet.Node) bool {
	return n.State.Owner != "" && n.State.Owner != in.Namespace()
}

// cleanNode undoes the marks of n. After a conflict it updates n and decides again.
func (c Client) cleanNode(ctx context.Context, n *MarkedNode, mayClean func(owner string) bool) error {
	stale := false
	return kube.OnConflict(ctx, func() error {
		if stale {
			full, err := c.GetFullNode(ctx, n.Name)
			if err != nil {
				return err
			}
			*n = readMarks(full)
		}
		stale = true // if there is another attempt
		if !n.marked() || !mayClean(n.State.Owner) {
			return nil
		}
		return c.Unmark(ctx, n.Node, n.Annotations)
	})
}

func readMarks(full *corev1.Node) MarkedNode {
	n := MarkedNode{Node: kube.Reader{}.Node(full)}
	n.Uncordon, n.IncludeInLoadBalancers = n.Cordoned && !n.Unmarked().Cordoned, n.Excluded && !n.Unmarked().Excluded
	for key := range full.Annotations {
		if key == fleet.StateAnnotation || key == fleet.RequestAnnotation || strings.HasPrefix(key, fleet.NoticesPrefix) {
			n.Annotations = append(n.Annotations, key)
		}
	}
	if n.ScaleDown != n.Unmarked().ScaleDown {
		n.Annotations = append(n.Annotations, fleet.ScaleDownAnnotation)
	}
	slices.Sort(n.Annotations)
	return n
}

func (c Client) delete(ctx context.Context, resource, name string, send func(context.Context, string, metav1.DeleteOptions) error, done *Cleaned) error {
	what := resource + " " + c.Namespace() + "/" + name
	err := c.Do(ctx, "delete "+what, func(ctx context.Context) error { return send(ctx, name, metav1.DeleteOptions{}) })
	if err == nil {
		done.Deleted = append(done.Deleted, what)
	}
	return fleet.IgnoreGone(err)
}
