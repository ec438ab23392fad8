package aws

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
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

var (
	// instanceIDPattern also keeps wildcards out of EC2's filters.
	instanceIDPattern = regexp.MustCompile(`^i-[0-9a-z]{1,32}$`)
	// regionPattern matches the region at the start of a name. The region ends with the first
	// number, in a zone (us-east-1a) as in a Local Zone (us-west-2-lax-1a).
	regionPattern = regexp.MustCompile(`^[a-z-]*-[a-z-]*-[0-9]+`)
)

// location is where a Node says that its instance is.
type location struct {
	instance string
	region   string // "" if the Node names no zone
}

// parseProviderID reads a providerID, which is aws:///<zone>/<instance id>.
func parseProviderID(n *fleet.Node) (location, error) {
	path, ok := strings.CutPrefix(n.ProviderID, "aws://")
	zone, id, found := strings.Cut(strings.TrimLeft(path, "/"), "/")
	if !found {
		zone, id = n.Zone, zone
	}
	if !ok || !instanceIDPattern.MatchString(id) {
		return location{}, fmt.Errorf("%w: providerID %q is not aws:///<zone>/<instance id>", fleet.ErrRefused, n.ProviderID)
	}
	return location{instance: id, region: regionPattern.FindString(zone)}, nil
}

// queueRegion returns the region in the host of a queue's URL, or "".
func queueRegion(queueURL string) string {
	u, err := url.Parse(queueURL)
	if err != nil {
		return ""
	}
	for label := range strings.SplitSeq(u.Hostname(), ".") {
		if label != "" && regionPattern.FindString(label) == label {
			return label
		}
	}
	return ""
}
