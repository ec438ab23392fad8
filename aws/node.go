package aws

import (
	"cmp"
	"strings"

	"node-recycler/internal/fleet"
)

// The labels that name a Node's pool.
const (
	nodeGroupLabel = "eks.amazonaws.com/nodegroup"
	nodePoolLabel  = "karpenter.sh/nodepool"
)

// Scheme is the start of the providerID of a Node on EC2.
func (*Cloud) Scheme() string { return "aws" }

// Describe reads a Node's pool and instance id. A Fargate node has no instance.
func (c *Cloud) Describe(n *fleet.Node, m fleet.Metadata) {
	n.Pool = cmp.Or(n.Pool, m.Labels[nodeGroupLabel], m.Labels[nodePoolLabel])
	if id := n.ProviderID[strings.LastIndex(n.ProviderID, "/")+1:]; n.Cloud() == c.Scheme() && strings.HasPrefix(id, "i-") {
		n.InstanceID = id
	}
}
