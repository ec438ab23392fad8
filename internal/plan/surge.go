package plan

import (
	"crypto/sha256"
	"encoding/base32"
	"strings"

	"node-recycler/internal/fleet"
)

// ExtraVMName names the VM that SURGE adds for a node. It depends only on the old VM,
// so asking again adds no second one. It has the group's own prefix, and a suffix
// that is longer than the four characters that a group chooses.
func ExtraVMName(n *fleet.Node) string {
	const longestPrefix = 63 - len("-r00000")
	prefix := n.VMName()
	if i := strings.LastIndex(prefix, "-"); i > 0 {
		prefix = prefix[:i]
	}
	sum := sha256.Sum256([]byte(n.State.VM.ID))
	return prefix[:min(len(prefix), longestPrefix)] + "-r" + strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:5])
}

// IsExtraVM reports whether a node runs on the VM that a surge added.
func IsExtraVM(s fleet.Surge, n *fleet.Node) bool {
	return n.VMName() == s.ExtraVM && n.Cloud() == s.Cloud && (!n.KnowsVM() || n.State.VM.Group == s.Group)
}

// nodesOfSurge returns the nodes on the VM that a surge added, and whether the node that it was added for is still there.
func nodesOfSurge(s fleet.Surge, nodes []*fleet.Node) (extra []*fleet.Node, oldIsThere bool) {
	for _, n := range nodes {
		if IsExtraVM(s, n) {
			extra = append(extra, n)
		}
		oldIsThere = oldIsThere || n.VMName() == s.OldVM
	}
	return extra, oldIsThere
}
