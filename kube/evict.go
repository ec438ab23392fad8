package kube

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"node-recycler/internal/fleet"
)

const severalPDBs = "several disruption budgets"

// Evict sends one eviction for the pod with this UID. With a grace of 0, the pod
// gets its own grace period. It fails with *fleet.BlockedError if a PDB, a webhook or an
// admission policy refuses, and with fleet.ErrGone if the pod is gone or another has its name.
func (c *Client) Evict(ctx context.Context, pod fleet.Pod, grace time.Duration) error {
	opts := metav1.NewPreconditionDeleteOptions(pod.UID)
	if grace != 0 {
		opts.GracePeriodSeconds = graceSeconds(grace)
	}
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: opts}

	var namespaceTerminating bool
	err := c.Do(ctx, "evict pod "+pod.Key(), func(ctx context.Context) error {
		err := c.podRequest(http.MethodPost, pod).SubResource("eviction").Body(eviction).Do(ctx).Error()
		namespaceTerminating = apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause)
		if namespaceTerminating {
			return nil
		}
		return evictionError(err)
	})
	if namespaceTerminating {
		// A terminating namespace refuses evictions, and its pods will be deleted anyway.
		return c.deletePod(ctx, pod, opts)
	}
	return err
}

// DeletePod deletes the pod with this UID, whatever its PDB says. A grace of
// 0 removes the object without waiting for the kubelet.
func (c *Client) DeletePod(ctx context.Context, pod fleet.Pod, grace time.Duration) error {
	opts := metav1.NewPreconditionDeleteOptions(pod.UID)
	opts.GracePeriodSeconds = graceSeconds(grace)
	return c.deletePod(ctx, pod, opts)
}

func (c *Client) deletePod(ctx context.Context, pod fleet.Pod, opts *metav1.DeleteOptions) error {
	return c.Do(ctx, "delete pod "+pod.Key(), func(ctx context.Context) error {
		err := c.podRequest(http.MethodDelete, pod).Body(opts).Do(ctx).Error()
		if replaced(err) {
			return fleet.ErrGone
		}
		return err
	})
}

func (c *Client) podRequest(method string, pod fleet.Pod) *rest.Request {
	return once(c.core.RESTClient().Verb(method)).Namespace(pod.Namespace).Resource("pods").Name(pod.Name)
}

// graceSeconds rounds down, to keep a deadline, but never to 0.
func graceSeconds(grace time.Duration) *int64 {
	if grace == 0 {
		return new(int64)
	}
	return new(max(1, int64(grace/time.Second)))
}

// replaced reports whether the UID precondition failed. After other conflicts,
// such as one on the PDB's status, the pod is still there.
func replaced(err error) bool {
	return apierrors.IsConflict(err) && strings.Contains(err.Error(), "UID in ")
}

// evictionError converts the API errors that have a special meaning for an eviction.
func evictionError(err error) error {
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return err
	}
	if replaced(err) {
		return fleet.ErrGone
	}
	if by := blockedBy(failure); by != (fleet.Blocker{}) {
		return &fleet.BlockedError{Blocker: by}
	}
	return err
}

func blockedBy(failure *apierrors.StatusError) fleet.Blocker {
	status := failure.Status()
	if cause, ok := apierrors.StatusCause(failure, policyv1.DisruptionBudgetCause); ok {
		if name := wordAfter(cause.Message, "The disruption budget "); name != "" {
			return fleet.BlockedByPDB(name)
		}
		return fleet.Blocker{By: "a disruption budget", IsPDB: true}
	}
	switch d := status.Details; {
	case status.Code == http.StatusForbidden && d != nil && d.Kind == "poddisruptionbudget":
		return fleet.BlockedByPDB(d.Name) // Its status is negative, or it has too many evictions pending.
	case strings.Contains(status.Message, "more than one PodDisruptionBudget"):
		return fleet.Blocker{By: severalPDBs, IsPDB: true}
	case deniedByWebhook(status.Message):
		// Some operators protect their pods with a webhook, and then move them themselves.
		return fleet.Blocker{By: "admission webhook " + strings.Trim(wordAfter(status.Message, "admission webhook "), `"`)}
	case deniedByPolicy(status.Message):
		return fleet.Blocker{By: "admission policy " + strings.Trim(wordAfter(status.Message, "ValidatingAdmissionPolicy "), "'")}
	}
	return fleet.Blocker{}
}

func wordAfter(text, prefix string) string {
	_, after, _ := strings.Cut(text, prefix)
	word, _, _ := strings.Cut(after, " ")
	return word
}
