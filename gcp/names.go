package gcp

import (
	"fmt"
	"regexp"
	"strconv"

	"node-recycler/internal/fleet"
)

// The SDK puts names into URL paths without escaping them. These names come from a Node or from
// a VM's metadata, so they are first checked against Google's naming rules.
const (
	labelSyntax = `[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?`
	// A name starts with a letter, so that it can never be mistaken for an id.
	nameSyntax = `[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?`
	// A project is an id, a number, or an id within a domain: example.com:shop.
	projectSyntax = labelSyntax + `(?:(?:\.` + labelSyntax + `)*:` + nameSyntax + `)?`
)

var (
	providerIDPattern = regexp.MustCompile(`^gce://(` + projectSyntax + `)/(` + nameSyntax + `)/(` + nameSyntax + `)$`)
	groupPattern      = regexp.MustCompile(`^projects/(` + projectSyntax + `)/(zones|regions)/(` + nameSyntax + `)/instanceGroupManagers/(` + nameSyntax + `)$`)
	operationPattern  = regexp.MustCompile(`^[a-z0-9](?:[-a-z0-9]*[a-z0-9])?$`)
)

type zoneRef struct{ project, zone string }

func (z zoneRef) String() string { return z.project + "/" + z.zone }

type vmRef struct {
	zoneRef
	name string
}

func (v vmRef) String() string { return v.zoneRef.String() + "/" + v.name }

func parseProviderID(providerID string) (vmRef, error) {
	m := providerIDPattern.FindStringSubmatch(providerID)
	if m == nil {
		return vmRef{}, fmt.Errorf("%w: providerID %.200q is not gce://PROJECT/ZONE/NAME", fleet.ErrRefused, providerID)
	}
	return vmRef{zoneRef{m[1], m[2]}, m[3]}, nil
}

type groupRef struct {
	project, location, name string
	regional                bool
}

func parseGroup(text string) (groupRef, bool) {
	m := groupPattern.FindStringSubmatch(text)
	if m == nil {
		return groupRef{}, false
	}
	return groupRef{project: m[1], regional: m[2] == "regions", location: m[3], name: m[4]}, true
}

func isID(s string) bool {
	_, err := strconv.ParseUint(s, 10, 64)
	return err == nil && s[0] != '0'
}
