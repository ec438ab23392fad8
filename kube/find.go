package kube

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/fleet"
)

// Why FindController has no one answer.
var (
	ErrNoController       = errors.New("no node-recycler controller found")
	ErrSeveralControllers = errors.New("several node-recycler controllers found")
)

// Controller is an installation, as its ConfigMap and Lease show it.
type Controller struct {
	Namespace string
	Settings  string // as given to PublishSettings
	// Live means that Leader has renewed the Lease lately.
	Live   bool
	Leader string
	// NoLease means that Live says nothing: the controller runs without leader
	// election, or we may not read its Lease.
	NoLease bool
}

// FindController looks in one namespace, or with "" in all. If that is not
// allowed, it looks in the Client's own and in the usual ones.
func (c *Client) FindController(ctx context.Context, namespace string) (Controller, error) {
	found, err := c.findConfigMaps(ctx, namespace)
	if err != nil {
		return Controller{}, err
	}
	if len(found) > 1 {
		var namespaces []string
		for _, cm := range found {
			namespaces = append(namespaces, cm.Namespace)
		}
		return Controller{}, fmt.Errorf("%w, in namespaces %s: choose one with -n", ErrSeveralControllers, strings.Join(namespaces, ", "))
	}

	controller := Controller{Namespace: found[0].Namespace, Settings: found[0].Data[SettingsKey]}
	controller.Leader, err = c.In(controller.Namespace).Leader(ctx)
	controller.Live = controller.Leader != ""
	controller.NoLease = errors.Is(err, fleet.ErrGone) || errors.Is(err, fleet.ErrDenied)
	if err != nil && !controller.NoLease {
		return Controller{}, err
	}
	return controller, nil
}

// findConfigMaps returns at least one, or an error.
func (c *Client) findConfigMaps(ctx context.Context, namespace string) ([]*corev1.ConfigMap, error) {
	if namespace != "" {
		if err := checkNamespace(namespace); err != nil {
			return nil, err
		}
		cm, err := c.In(namespace).getConfigMap(ctx)
		if errors.Is(err, fleet.ErrGone) {
			return nil, fmt.Errorf("%w in namespace %q: leave out -n to look in all", ErrNoController, namespace)
		}
		return []*corev1.ConfigMap{cm}, err
	}

	var found []*corev1.ConfigMap
	opts := metav1.ListOptions{LabelSelector: ControllerLabel + "=true", FieldSelector: metav1.ObjectNameField + "=" + Name}
	err := EachPage(ctx, c, "list configmaps", opts, c.core.ConfigMaps(metav1.NamespaceAll).List, func(page *corev1.ConfigMapList) {
		for i := range page.Items {
			found = append(found, &page.Items[i])
		}
	})
	if errors.Is(err, fleet.ErrDenied) {
		return c.guessConfigMaps(ctx)
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf("%w in the cluster at %s: install one, or check that this is the right context", ErrNoController, c.host)
	}
	return found, err
}

func (c *Client) guessConfigMaps(ctx context.Context) ([]*corev1.ConfigMap, error) {
	usual := []string{c.namespace, Name, metav1.NamespaceSystem}
	slices.Sort(usual)
	usual = slices.Compact(usual)

	var found []*corev1.ConfigMap
	for _, namespace := range usual {
		switch cm, err := c.In(namespace).getConfigMap(ctx); {
		case err == nil:
			found = append(found, cm)
		case !errors.Is(err, fleet.ErrGone) && !errors.Is(err, fleet.ErrDenied):
			return nil, err
		}
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%w that you may see in namespaces %s, and you may not list ConfigMaps in all: name its namespace with -n",
			ErrNoController, strings.Join(usual, ", "))
	}
	return found, nil
}
