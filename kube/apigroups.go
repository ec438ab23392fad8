package kube

import (
	"cmp"

	admissionclient "k8s.io/client-go/kubernetes/typed/admissionregistration/v1"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	policyclient "k8s.io/client-go/kubernetes/typed/policy/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
)

// CoreAPI holds the methods of CoreV1Client that we call. Storing the whole client would link the
// clients of all its resources, because templates make the linker keep every exported method of
// every type that can be reached from an interface value.
type CoreAPI struct {
	ConfigMaps             func(namespace string) coreclient.ConfigMapInterface
	Events                 func(namespace string) coreclient.EventInterface
	Nodes                  func() coreclient.NodeInterface
	PersistentVolumeClaims func(namespace string) coreclient.PersistentVolumeClaimInterface
	PersistentVolumes      func() coreclient.PersistentVolumeInterface
	Pods                   func(namespace string) coreclient.PodInterface
	Services               func(namespace string) coreclient.ServiceInterface
	RESTClient             func() rest.Interface
}

// AppsAPI holds the methods of AppsV1Client that we call, for the same reason as CoreAPI.
type AppsAPI struct {
	Deployments func(namespace string) appsclient.DeploymentInterface
	ReplicaSets func(namespace string) appsclient.ReplicaSetInterface
	RESTClient  func() rest.Interface
}

// buildClients creates the client of each API group. They share one connection.
func (c *Client) buildClients(config *rest.Config) error {
	shared, err := rest.HTTPClientFor(config)
	if err != nil {
		return err
	}
	core, coreErr := coreclient.NewForConfigAndClient(config, shared)
	apps, appsErr := appsclient.NewForConfigAndClient(config, shared)
	policy, policyErr := policyclient.NewForConfigAndClient(config, shared)
	storage, storageErr := storageclient.NewForConfigAndClient(config, shared)
	coordination, coordinationErr := coordinationclient.NewForConfigAndClient(config, shared)
	admission, admissionErr := admissionclient.NewForConfigAndClient(config, shared)
	if err := cmp.Or(coreErr, appsErr, policyErr, storageErr, coordinationErr, admissionErr); err != nil {
		return err
	}
	c.core = CoreAPI{
		ConfigMaps: core.ConfigMaps, Events: core.Events, Nodes: core.Nodes, Pods: core.Pods, Services: core.Services,
		PersistentVolumeClaims: core.PersistentVolumeClaims, PersistentVolumes: core.PersistentVolumes, RESTClient: core.RESTClient,
	}
	c.apps = AppsAPI{Deployments: apps.Deployments, ReplicaSets: apps.ReplicaSets, RESTClient: apps.RESTClient}
	c.policy, c.storage, c.coordination = policy, storage.RESTClient(), coordination
	c.admission = admission.RESTClient()
	return nil
}
