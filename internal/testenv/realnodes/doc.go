// Package realnodes gives a test a cluster whose nodes run a real kubelet, containerd and
// kube-proxy. Each node is a VM of the Compute stand-in: deleting the VM kills the node, and
// its group builds another. It needs Linux and root, but no container engine and no registry.
//
// The test binary starts itself again for each of these processes:
//
//	the test               waits for the result
//	└ a supervisor         makes a cgroup, and removes it however the test ends
//	  └ the cluster        runs the control plane, the cloud's stand-ins and the scenario
//	    └ each node        runs containerd, the kubelet and kube-proxy
//
// The cluster is the first process of its own PID, mount and network namespaces. So all of its
// processes and files end with it, and it has no route out. The machine's files and the kernel's
// settings are read-only there. Each node has such namespaces too, and a bridge connects them.
//
// Resource limits are not enforced, and there is no DNS, no CSI driver and no graceful node shutdown.
package realnodes
