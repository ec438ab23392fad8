package admin

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/kube"
)

// cleanPods deletes the placeholders of the installation in a namespace, and reattaches the pods that it has detached.
func (in *Installation) cleanPods(ctx context.Context, namespace string, done *Cleaned) error {
	client := in.In(namespace)
	return errors.Join(in.deletePlaceholders(ctx, client, done), in.reattachPods(ctx, client, done))
}

func (in *Installation) deletePlaceholders(ctx context.Context, client *kube.Client, done *Cleaned) error {
	pods, err := client.ListPlaceholders(ctx)
	if errors.Is(err, fleet.ErrDenied) {
		done.Warnings = append(done.Warnings, "pods cannot be listed, so placeholders may be left: kubectl -n "+client.Namespace()+" delete pods -l "+kube.PlaceholderSelector)
		return nil
	}
	for _, pod := range pods {
		var failure error
		if !in.Config.DryRun {
			failure = client.DeletePod(ctx, pod, 0)
		}
		if failure == nil {
			done.Placeholders++
		}
		err = cmp.Or(err, fleet.IgnoreGone(failure))
	}
	return err
}

func (in *Installation) reattachPods(ctx context.Context, client *kube.Client, done *Cleaned) error {
	pods, err := client.DetachedPods(ctx)
	if errors.Is(err, fleet.ErrDenied) {
		// The chart gives its Job this right only with START_FIRST.
		if slices.Contains(Features(in.Settings), kube.StartFirst) {
			done.Warnings = append(done.Warnings, "pods cannot be listed in all namespaces, so detached pods may be left: "+
				"as someone who may, run node-recycler cleanup -n "+client.Namespace())
		}
		return nil
	}
	for _, pod := range pods {
		var orphaned bool
		var failure error
		if in.Config.DryRun {
			orphaned, failure = client.Orphaned(ctx, pod)
		} else {
			orphaned, failure = client.ReattachPod(ctx, pod)
		}
		switch key := pod.Namespace + "/" + pod.Name; {
		case errors.Is(failure, kube.ErrCannotReattach): // Another attempt would fail in the same way.
			done.Warnings = append(done.Warnings, failure.Error())
		case failure != nil:
			err = cmp.Or(err, failure)
		case orphaned:
			done.Orphans = append(done.Orphans, key)
		default:
			done.Reattached = append(done.Reattached, key)
		}
	}
	return err
}
