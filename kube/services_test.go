package kube

import "testing"

func TestLoadBalancersMayUseEveryServiceThatHasNodePorts(t *testing.T) {
	for serviceType, want := range map[string]bool{"ClusterIP": false, "NodePort": true, "LoadBalancer": true} {
		t.Run(serviceType, func(t *testing.T) {
			f := newFixture(t)
			f.addService("web", "type: "+serviceType)
			equal(t, "load balancers", must(f.watch().HasLoadBalancers(t.Context()))(t), want)
		})
	}
}
