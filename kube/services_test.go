package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func (f *fixture) addService(name, spec string) {
	service := with(f.t, &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}, "spec: {ports: [{port: 80}], "+spec+"}")
	must(f.Admin.CoreV1().Services("default").Create(f.t.Context(), service, metav1.CreateOptions{}))(f.t)
}

func TestLoadBalancersMayUseEveryServiceThatHasNodePorts(t *testing.T) {
	for serviceType, want := range map[string]bool{"ClusterIP": false, "NodePort": true, "LoadBalancer": true} {
		t.Run(serviceType, func(t *testing.T) {
			f := newFixture(t)
			f.addService("web", "type: "+serviceType)
			equal(t, "load balancers", must(f.watch().HasLoadBalancers(t.Context()))(t), want)
		})
	}
}

func TestLastLocalBackendCountsOnlyReadyPodsInTheLoadBalancers(t *testing.T) {
	f, ctx := newFixture(t, "a", "b", "excluded"), t.Context()
	f.edit("excluded", `{"metadata":{"labels":{"node.kubernetes.io/exclude-from-external-load-balancers":"true"}}}`)
	f.addService("ingress", "type: LoadBalancer, externalTrafficPolicy: Local, selector: {app: ingress}")
	f.addService("web", "type: LoadBalancer, selector: {app: web}")
	f.AddPods(t, replica("web", "a"), replica("ingress", "a"), replica("ingress", "a"), replica("ingress", "excluded"), starting(replica("ingress", "b")))
	k := f.watch()
	pods := must(k.ListPods(ctx, "a"))(t)
	equal(t, "at first", must(k.LastLocalBackend(ctx, pods))(t), "default/ingress")
	f.AddPods(t, replica("ingress", "b"))
	equal(t, "with a backend elsewhere", must(k.LastLocalBackend(ctx, pods))(t), "")
}
