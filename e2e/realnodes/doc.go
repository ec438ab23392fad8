// Package realnodes tests the chart and the image on nodes that run a real kubelet, containerd
// and kube-proxy, while a client counts the requests that fail. It has only the scenarios that
// stand-ins for kubelets cannot show. It needs Linux and root. To watch one scenario:
//
//	go test -v -run TestTheOnlyNodeIsRecycled ./e2e/realnodes
//
// BenchmarkFailedRequests measures the table of failed requests in docs/moving-pods.md.
package realnodes
