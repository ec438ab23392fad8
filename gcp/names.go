package gcp

import (
	"fmt"
	"strconv"
	"strings"

	"node-recycler/internal/fleet"
)

// The SDK puts names into URL paths without escaping them. These names come from a Node or from
// a VM's metadata, so they are first checked against Google's naming rules.

type zoneRef struct{ project, zone string }

func (z zoneRef) String() string { return z.project + "/" + z.zone }

type vmRef struct {
	zoneRef
	name string
}

func (v vmRef) String() string { return v.zoneRef.String() + "/" + v.name }

func parseProviderID(providerID string) (vmRef, error) {
	path, ok := strings.CutPrefix(providerID, "gce://")
	parts := strings.Split(path, "/")
	if !ok || len(parts) != 3 || !isProject(parts[0]) || !isName(parts[1]) || !isName(parts[2]) {
		return vmRef{}, fmt.Errorf("%w: providerID %.200q is not gce://PROJECT/ZONE/NAME", fleet.ErrRefused, providerID)
	}
	return vmRef{zoneRef{parts[0], parts[1]}, parts[2]}, nil
}

type groupRef struct {
	project, location, name string
	regional                bool
}

// parseGroup reads projects/P/{zones,regions}/L/instanceGroupManagers/NAME.
func parseGroup(text string) (groupRef, bool) {
	p := strings.Split(text, "/")
	if len(p) != 6 || p[0] != "projects" || (p[2] != "zones" && p[2] != "regions") || p[4] != "instanceGroupManagers" {
		return groupRef{}, false
	}
	return groupRef{p[1], p[3], p[5], p[2] == "regions"}, isProject(p[1]) && isName(p[3]) && isName(p[5])
}

// isProject accepts an id, a number, or an id within a domain: example.com:shop.
func isProject(s string) bool {
	domain, id, scoped := strings.Cut(s, ":")
	if !scoped {
		return isLabel(s)
	}
	for label := range strings.SplitSeq(domain, ".") {
		if !isLabel(label) {
			return false
		}
	}
	return isName(id)
}

// isName requires a letter first, so that a name can never be mistaken for an id.
func isName(s string) bool { return isLabel(s) && s[0] >= 'a' }

func isLabel(s string) bool { return len(s) <= 63 && hasNameSyntax(s) }

// hasNameSyntax accepts lower-case letters, digits and inner hyphens.
func hasNameSyntax(s string) bool {
	return s != "" && s[0] != '-' && s[len(s)-1] != '-' && strings.Trim(s, "abcdefghijklmnopqrstuvwxyz0123456789-") == ""
}

func isID(s string) bool {
	_, err := strconv.ParseUint(s, 10, 64)
	return err == nil && s[0] != '0'
}
