package kube

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

const podNamespaceFile = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"

// loadConfig returns the credentials, and the namespace of their pod or context.
func loadConfig(o Options) (*rest.Config, string, error) {
	if o.Kubeconfig == "" && o.Context == "" {
		config, err := rest.InClusterConfig()
		if err == nil {
			config.DisableCompression = true // Inside the cluster, bandwidth is cheaper than CPU.
			namespace, _ := os.ReadFile(podNamespaceFile)
			return config, strings.TrimSpace(string(namespace)), nil
		}
		if !errors.Is(err, rest.ErrNotInCluster) && !slices.ContainsFunc(kubeconfigPaths(""), exists) {
			return nil, "", fmt.Errorf("this pod has no ServiceAccount token: turn on automountServiceAccountToken, or set KUBECONFIG: %w", err)
		}
	}

	paths := kubeconfigPaths(o.Kubeconfig)
	where := strings.Join(paths, string(filepath.ListSeparator))
	if !slices.ContainsFunc(paths, exists) {
		return nil, "", fmt.Errorf("KUBECONFIG: there is no file %q: set KUBECONFIG or --kubeconfig to the file that kubectl uses", where)
	}
	rules := &clientcmd.ClientConfigLoadingRules{Precedence: paths}
	raw, err := rules.Load()
	if err != nil {
		return nil, "", fmt.Errorf("KUBECONFIG: %q is not a kubeconfig: %w", where, err)
	}
	context := cmp.Or(o.Context, raw.CurrentContext)
	if context == "" {
		return nil, "", fmt.Errorf(`KUBECONFIG: %q has no current context: choose one with "kubectl config use-context"`, where)
	}
	if raw.Contexts[context] == nil {
		return nil, "", fmt.Errorf(`KUBECONFIG: %q has no context %q: "kubectl config get-contexts" lists those it has`, where, context)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*raw, context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if err != nil {
		return nil, "", fmt.Errorf("KUBECONFIG: context %q of %q cannot be used: %w", context, where, err)
	}
	return config, raw.Contexts[context].Namespace, nil
}

func kubeconfigPaths(list string) []string {
	if list == "" {
		return clientcmd.NewDefaultClientConfigLoadingRules().Precedence
	}
	paths := filepath.SplitList(list)
	for i, path := range paths {
		// No shell expands the tilde in --kubeconfig=~/x, or in a config file.
		if below, ok := strings.CutPrefix(path, "~/"); ok {
			if home, err := os.UserHomeDir(); err == nil {
				paths[i] = filepath.Join(home, below)
			}
		}
	}
	return paths
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, os.ErrNotExist)
}
