package fleet

import (
	"crypto/sha256"
	"encoding/base64"
	"maps"
	"slices"
	"strings"
)

// Published is what only the leader knows. It stores this in the ledger, so that the commands
// and a standby can show the same holds as it does. The leader itself decides nothing from it.
type Published struct {
	Alerts Alerts           `json:"alerts,omitzero"`
	Groups []PublishedGroup `json:"groups,omitempty"`
}

// PublishedGroup is the nodes that have the same problems.
type PublishedGroup struct {
	Problems
	// Nodes has the ProblemKey of each.
	Nodes []string `json:"nodes"`
}

// Problems are what the leader has found wrong with one node. The zero value is none.
type Problems struct {
	// Start is about the attempts to cordon it, and Lookup about the lookups of its VM.
	Start  Problem `json:"start,omitzero"`
	Lookup Problem `json:"lookup,omitzero"`
	// Blocked is a pod that will block its drain.
	Blocked Block `json:"blocked,omitzero"`
}

// Problem is something that keeps failing. It has no time and no count, because those change with each attempt.
type Problem struct {
	Why string `json:"why"`
	// Permanent means that trying again is unlikely to help, and Long that it has failed for longer than a usual outage.
	Permanent bool `json:"permanent,omitempty"`
	Long      bool `json:"long,omitempty"`
	// Kind is that of the retirement that cannot start.
	Kind Kind `json:"kind,omitempty"`
}

const (
	// maxPublishedText is how many bytes the groups that keep their own texts may take, besides their keys.
	maxPublishedText = 16 << 10
	// groupOverhead is about what a group takes besides its texts and its keys.
	groupOverhead = 150
	// nameMark stands for a node's name in a text, so that nodes that fail alike share one text.
	nameMark = "{node}"
)

// ProblemKey identifies a Node together with the VM that it runs on. It is short, because thousands may be stored.
func (n *Node) ProblemKey() string {
	sum := sha256.Sum256([]byte(n.UID + "/" + n.InstanceID + "/" + n.BootID))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

// WithoutName returns the problems of the node with this name as they are published. WithName undoes that.
func (p Problems) WithoutName(name string) Problems { return p.replace(name, nameMark) }

// WithName returns published problems as they apply to the node with this name.
func (p Problems) WithName(name string) Problems { return p.replace(nameMark, name) }

func (p Problems) replace(from, to string) Problems {
	p.Start.Why = strings.ReplaceAll(p.Start.Why, from, to)
	p.Lookup.Why = strings.ReplaceAll(p.Lookup.Why, from, to)
	return p
}

// InGeneral returns the same problems with fixed texts.
func (p Problems) InGeneral() Problems {
	const where = " (too many nodes have a problem to store each text; the leader's status page has it)"
	if p.Start.Why != "" {
		p.Start.Why = "its retirement cannot start" + where
	}
	if p.Lookup.Why != "" {
		p.Lookup.Why = "its VM cannot be looked up" + where
	}
	if p.Blocked.Pod != "" {
		p.Blocked = Block{Pod: "(not named)", By: "a PDB or an annotation" + where}
	}
	return p
}

// Publish groups problems that are given by ProblemKey. It leaves out no node. Once
// the texts have used up their room, a node whose text is new gets a general one.
func Publish(byKey map[string]Problems) (published Published) {
	groups, room := map[Problems]int{}, maxPublishedText
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		p := byKey[key]
		if _, known := groups[p]; !known {
			room -= groupOverhead + len(p.Start.Why) + len(p.Lookup.Why) + len(p.Blocked.Pod) + len(p.Blocked.By)
			if room < 0 {
				p = p.InGeneral()
			}
		}
		i, known := groups[p]
		if !known {
			i = len(published.Groups)
			groups[p] = i
			published.Groups = append(published.Groups, PublishedGroup{Problems: p})
		}
		published.Groups[i].Nodes = append(published.Groups[i].Nodes, key)
	}
	return published
}

// ByKey returns the problems by ProblemKey.
func (p Published) ByKey() map[string]Problems {
	byKey := map[string]Problems{}
	for _, group := range p.Groups {
		for _, key := range group.Nodes {
			byKey[key] = group.Problems
		}
	}
	return byKey
}
