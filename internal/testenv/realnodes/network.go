//go:build linux

package realnodes

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"node-recycler/internal/testenv"
)

// bridgeAddress is where nodes and pods reach the API server and the cloud's stand-ins.
// It also routes between the pods of different nodes.
const bridgeAddress = "10.1.0.1"

// addressesOf returns the address of the nth VM that a cluster has started, and the network of its pods.
func addressesOf(n int) (node, pods string) {
	return fmt.Sprintf("10.1.0.%d", n+1), fmt.Sprintf("10.2.%d.0/24", n)
}

func ip(format string, args ...any) error {
	return run("ip", strings.Fields(fmt.Sprintf(format, args...))...)
}

// startRouting changes settings that belong to the network namespace, and not to the machine.
func startRouting() error {
	return errors.Join(ip("link set lo up"), os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
}

func createBridge() error {
	return errors.Join(
		// Without an address of its own, a bridge takes a node's, and all traffic stalls when that node goes.
		ip("link add cluster address 02:00:00:00:00:01 type bridge"),
		ip("address add %s/24 dev cluster", bridgeAddress),
		ip("link set cluster up"),
		// A connection needs a route before kube-proxy's rules change its destination.
		ip("route add %s dev cluster", testenv.ServiceNetwork),
		startRouting(),
	)
}

// connect gives the nth VM, whose first process has this id, the interface eth0.
// The route stays when the VM has gone, so requests to its pods then get no answer.
func connect(n, pid int) error {
	node, pods := addressesOf(n)
	return errors.Join(
		ip("link add vm%d master cluster up type veth peer name eth0 netns %d", n, pid),
		ip("route add %s via %s", pods, node),
	)
}
