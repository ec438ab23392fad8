package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
)

const (
	cleanupWriters = 8
	// stopTimeout is well past the grace of the controller's pods.
	stopTimeout = 2 * time.Minute
	stopPoll    = 250 * time.Millisecond
)

// Cleaned is what Cleanup did.
type Cleaned struct {
	Nodes   []CleanedNode // sorted by name
	Deleted []string      // such as "lease node-recycler/node-recycler"
}

// CleanedNode is what Cleanup did to one Node.
type CleanedNode struct {
	Name        string
	Annotations []string // those removed
	Uncordoned  bool
	Included    bool // in external load balancers again
	// Doubt, if set, says what was left because it may be someone else's.
	Doubt string
}

// Cleanup undoes every mark of ours on every Node, then deletes the ConfigMap
// and the Lease. It does all it can before it fails, and can be repeated. The
// controller must have stopped.
func (c *Client) Cleanup(ctx context.Context) (Cleaned, error) {
	var (
		done    Cleaned
		errs    []error
		mu      sync.Mutex
		writers sync.WaitGroup
	)
	slots := make(chan struct{}, cleanupWriters)
	listErr := c.EachNode(ctx, func(full *corev1.Node) {
		slots <- struct{}{}
		writers.Go(func() {
			defer func() { <-slots }()
			node, err := c.cleanNode(ctx, full)
			mu.Lock()
			defer mu.Unlock()
			if ignoreGone(err) != nil {
				errs = append(errs, err)
			} else if err == nil && len(node.Annotations) > 0 {
				done.Nodes = append(done.Nodes, node)
			}
		})
	})
	writers.Wait()
	slices.SortFunc(done.Nodes, func(a, b CleanedNode) int { return strings.Compare(a.Name, b.Name) })
	if len(errs) > 1 {
		errs = []error{fmt.Errorf("%d nodes were not cleaned; the first: %w", len(errs), errs[0])}
	}
	// The ConfigMap is how a second attempt finds this namespace.
	if err := errors.Join(append(errs, listErr)...); err != nil {
		return done, err
	}

	remove := func(resource string, send func(context.Context, string, metav1.DeleteOptions) error) error {
		what := resource + " " + c.ledgerKey()
		err := c.Do(ctx, "delete "+what, func(ctx context.Context) error { return send(ctx, Name, metav1.DeleteOptions{}) })
		if err == nil {
			done.Deleted = append(done.Deleted, what)
		}
		return ignoreGone(err)
	}
	err := errors.Join(remove("lease", c.coordination.Leases(c.namespace).Delete), remove("configmap", c.core.ConfigMaps(c.namespace).Delete))
	return done, err
}

func (c *Client) cleanNode(ctx context.Context, full *corev1.Node) (done CleanedNode, err error) {
	name := full.Name
	err = onConflict(ctx, func() error {
		if full == nil {
			if full, err = c.getNode(ctx, name); err != nil {
				return err
			}
		}
		var p patch
		p, done = cleanupPatch(full)
		full = nil
		if len(done.Annotations) == 0 {
			return nil
		}
		_, err := c.patchNode(ctx, name, p)
		return err
	})
	return done, err
}

func cleanupPatch(full *corev1.Node) (patch, CleanedNode) {
	n := Reader{}.Node(full)
	want := n.Unmarked()
	done := CleanedNode{Name: n.Name, Uncordoned: n.Cordoned && !want.Cordoned, Included: n.Excluded && !want.Excluded}

	p := patch{Metadata: patchMetadata{Version: n.Version, Annotations: edits{}}}
	for _, key := range keysWithPrefix(full.Annotations, fleet.Prefix) {
		if key == fleet.StateAnnotation || key == fleet.RequestAnnotation || strings.HasPrefix(key, fleet.NoticesPrefix) {
			p.Metadata.Annotations[key] = nil
			done.Annotations = append(done.Annotations, key)
		}
	}
	if done.Uncordoned {
		p.Spec = &patchSpec{}
	}
	if done.Included {
		p.Metadata.Labels = edits{corev1.LabelNodeExcludeBalancers: nil}
	}
	if text, ok := full.Annotations[fleet.StateAnnotation]; ok && n.Cordoned {
		if _, err := fleet.DecodeState(text); err != nil {
			done.Doubt = "its state could not be read, so its cordon was left: if that was ours, run kubectl uncordon " + n.Name
		}
	}
	return p, done
}

// StopDeployment scales a Deployment in the Client's namespace to 0, and waits
// for its pods to go. One that does not exist has stopped.
func (c *Client) StopDeployment(ctx context.Context, name string) error {
	api, what := c.apps.Deployments(c.namespace), "deployment "+c.namespace+"/"+name
	deployment, err := Fetch(ctx, c, "get "+what, func(ctx context.Context) (*appsv1.Deployment, error) {
		return api.Get(ctx, name, metav1.GetOptions{})
	})
	if err != nil {
		return ignoreGone(err)
	}
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return fmt.Errorf("read the selector of %s: %w", what, err)
	}
	err = c.Do(ctx, "scale "+what, func(ctx context.Context) error {
		return c.apps.RESTClient().Patch(types.MergePatchType).Namespace(c.namespace).Resource("deployments").Name(name).
			SubResource("scale").Body([]byte(`{"spec":{"replicas":0}}`)).Do(ctx).Error()
	})
	if ignoreGone(err) != nil {
		return err
	}

	for giveUp := time.Now().Add(stopTimeout); ; {
		var running []string
		err := c.EachPod(ctx, "list pods of "+what, c.namespace, metav1.ListOptions{LabelSelector: selector.String()}, func(pod *corev1.Pod) {
			if !Finished(pod) && (pod.Name != c.podName || pod.Namespace != c.podNamespace) {
				running = append(running, pod.Name)
			}
		})
		if err != nil || len(running) == 0 {
			return err
		}
		if time.Now().After(giveUp) || !sleep(ctx, stopPoll) {
			return fmt.Errorf("%s is scaled to 0, but these pods have not gone: %s", what, strings.Join(running, ", "))
		}
	}
}
