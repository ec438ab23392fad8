package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/config"
	"node-recycler/internal/fleet"
	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/kube"
)

const noController = "no node-recycler controller found"

// Installation is a controller as its ConfigMap and Lease show it. Its Client uses
// the controller's namespace.
type Installation struct {
	Client
	// Config has the settings that the command was given, and the controller's for
	// the rest. SettingsErr says why the controller's could not be read.
	Config      *config.Config
	SettingsErr error
	// NotFound says why no controller was found. It is nil if one was.
	NotFound error

	// DryRun is set if the controller in this pod is in a dry run.
	DryRun *fleet.DryRun

	leader string // who has renewed the Lease lately, if anyone
	// noLease means that there is no leader election, or that we may not read the Lease.
	noLease bool
	// namespaces are as Snapshot last read them.
	namespaces namespaceReading
}

// Find looks for the controller in the namespace that cfg names, or else in all.
// It is not an error if there is none. reader applies settings to Nodes.
func (c Client) Find(ctx context.Context, cfg *config.Config, reader func(*config.Config) kube.Reader) (*Installation, error) {
	in := &Installation{Client: c, Config: cfg}
	switch err := in.find(ctx); {
	case errors.Is(err, fleet.ErrDenied):
		in.NotFound = err
	case input.IsInvalid(err):
		return nil, err
	case err != nil:
		return nil, fmt.Errorf(`cannot use the cluster at %s: %w; "kubectl get nodes" must work with the same kubeconfig and context`, c.Host(), err)
	}
	in.Client.Client, in.Settings = in.WithReader(reader(in.Config)), &in.Config.Plan
	return in, nil
}

// givenNamespace is the namespace of -n or of this pod. It may be empty.
func (in *Installation) givenNamespace() string {
	return cmp.Or(in.Config.Namespace, in.Config.PodNamespace)
}

func (in *Installation) find(ctx context.Context) (err error) {
	settings := map[string]string{}
	in.DryRun = askDryRun(ctx, in.Config)
	if in.DryRun != nil {
		settings[in.Namespace()] = in.DryRun.Settings
	} else if namespace := in.givenNamespace(); namespace != "" {
		err = fleet.IgnoreGone(in.getSettings(ctx, namespace, settings))
		in.NotFound = fmt.Errorf("%s in namespace %q: leave out -n to look in all", noController, namespace)
		if in.Config.Namespace == "" {
			in.NotFound = fmt.Errorf("%s in this pod's namespace %q: if it is installed there, it has not led yet, and its log says why", noController, namespace)
		}
	} else {
		var only []string
		only, err = in.searchSettings(ctx, settings)
		in.NotFound = fmt.Errorf("%s in the cluster at %s: install one, or check that this is the right context; "+
			"a dry run stores nothing, so run the command in its pod with kubectl exec", noController, in.Host())
		if only != nil {
			in.NotFound = fmt.Errorf("%s that you may see in namespaces %s, and you may not list ConfigMaps in all: name its namespace with -n",
				noController, strings.Join(only, ", "))
		}
	}
	namespaces := slices.Sorted(maps.Keys(settings))
	switch {
	case err != nil || len(namespaces) == 0:
		return err
	case len(namespaces) > 1:
		return input.Errorf("several node-recycler controllers found, in namespaces %s: choose one with -n", strings.Join(namespaces, ", "))
	}

	in.Client.Client, in.NotFound = in.In(namespaces[0]), nil
	// Settings that cannot be read must not prevent a pause.
	merged, err := in.Config.WithPublished(settings[in.Namespace()])
	in.Config, in.SettingsErr = cmp.Or(merged, in.Config), err
	in.Config.Plan.Installation = in.Namespace()
	if in.DryRun != nil {
		in.noLease = true
		return nil
	}
	return in.readLease(ctx)
}

func (in *Installation) readLease(ctx context.Context) (err error) {
	in.leader, err = in.Leader(ctx)
	in.noLease = goneOrDenied(err)
	if in.noLease {
		return nil
	}
	return err
}

// getSettings adds the published settings of one namespace's controller to settings.
func (c Client) getSettings(ctx context.Context, namespace string, settings map[string]string) error {
	cm, err := c.In(namespace).GetConfigMap(ctx)
	if err == nil {
		settings[namespace] = cm.Data[kube.SettingsKey]
	}
	return err
}

// searchSettings adds the published settings of every controller to settings. If we
// may not list ConfigMaps, it looks only in the usual namespaces, and returns those.
func (c Client) searchSettings(ctx context.Context, settings map[string]string) (only []string, err error) {
	opts := metav1.ListOptions{LabelSelector: kube.ControllerLabel + "=true", FieldSelector: metav1.ObjectNameField + "=" + kube.Name}
	err = kube.EachPage(ctx, c.Client, "list configmaps", opts, c.Core().ConfigMaps(metav1.NamespaceAll).List, func(page *corev1.ConfigMapList) {
		for _, cm := range page.Items {
			settings[cm.Namespace] = cm.Data[kube.SettingsKey]
		}
	})
	if !errors.Is(err, fleet.ErrDenied) {
		return nil, err
	}
	only = slices.Compact(slices.Sorted(slices.Values([]string{c.Namespace(), kube.Name, metav1.NamespaceSystem})))
	for _, namespace := range only {
		if err := c.getSettings(ctx, namespace, settings); err != nil && !goneOrDenied(err) {
			return nil, err
		}
	}
	return only, nil
}

// Leaderless reports whether the Lease shows that no replica of the controller is acting.
func (in *Installation) Leaderless() bool {
	return in.NotFound == nil && in.leader == "" && !in.noLease
}

// namespacesMaxAge is how long a command that waits reuses the Namespaces. Each reading lists all of their pods.
const namespacesMaxAge = time.Minute

type namespaceReading struct {
	at      time.Time
	list    fleet.Namespaces
	onNodes map[string][]string
}

// Snapshot reads the Nodes and the annotated Namespaces, and the ledger and the Lease if a controller was found.
// If there is no Lease that we may read, it takes the controller to be running.
func (in *Installation) Snapshot(ctx context.Context) (fleet.Snapshot, error) {
	if time.Since(in.namespaces.at) >= namespacesMaxAge {
		list, onNodes := in.ReadNamespaces(ctx)
		in.namespaces = namespaceReading{time.Now(), list, onNodes}
	}
	snapshot, err := in.readNodesAndLedger(ctx)
	snapshot.Namespaces, snapshot.NamespacesOn = in.namespaces.list, in.namespaces.onNodes
	return snapshot, err
}

func (in *Installation) readNodesAndLedger(ctx context.Context) (fleet.Snapshot, error) {
	if in.NotFound != nil {
		nodes, err := in.ListNodes(ctx)
		return fleet.Snapshot{Nodes: nodes}, err
	}
	snapshot, err := in.ReadSnapshot(ctx)
	if err != nil {
		return snapshot, err
	}
	if in.DryRun != nil {
		for i, n := range snapshot.Nodes {
			if vm, known := in.DryRun.VMs[n.UID]; known {
				snapshot.Nodes[i] = plan.Adopt(n, time.Now()).WithVM(vm)
			}
		}
		return snapshot, nil
	}
	if !in.noLease {
		err = in.readLease(ctx)
	}
	snapshot.HasLeader = !in.Leaderless()
	return snapshot, err
}

// askDryRun asks the controller that runs in this pod, because in a dry run it stores nothing.
// It returns nil outside a pod, and if that controller is in no dry run.
func askDryRun(ctx context.Context, cfg *config.Config) (run *fleet.DryRun) {
	_, port, _ := net.SplitHostPort(cfg.MetricsAddress)
	if cfg.PodName == "" || cfg.Namespace != "" && cfg.Namespace != cfg.PodNamespace {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://127.0.0.1:"+port+fleet.DryRunPath, nil)
	if err != nil {
		return nil
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK || json.NewDecoder(response.Body).Decode(&run) != nil {
		return nil
	}
	return run
}
