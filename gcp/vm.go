package gcp

import (
	"fmt"
	"regexp"
	"strconv"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

// The SDK puts names into URL paths without escaping them. These names come from a Node or from
// a VM's metadata, so they are first checked against Google's naming rules.
const (
	labelSyntax = `[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?`
	// A name starts with a letter, so that it can never be mistaken for an id.
	nameSyntax = `[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?`
	// A project is an id, a number, or an id within a domain: example.com:shop.
	projectSyntax   = labelSyntax + `(?:(?:\.` + labelSyntax + `)*:` + nameSyntax + `)?`
	operationSyntax = `[a-z0-9](?:[-a-z0-9]*[a-z0-9])?`
)

var (
	providerIDPattern = regexp.MustCompile(`^gce://(` + projectSyntax + `)/(` + nameSyntax + `)/(` + nameSyntax + `)$`)
	groupPattern      = regexp.MustCompile(`^projects/(` + projectSyntax + `)/(zones|regions)/(` + nameSyntax + `)/instanceGroupManagers/(` + nameSyntax + `)$`)
	namePattern       = regexp.MustCompile(`^` + nameSyntax + `$`)
	operationPattern  = regexp.MustCompile(`^` + operationSyntax + `$`)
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

// instanceFields is the field mask for the fields that toVM reads.
const instanceFields = "id,name,status,creationTimestamp,lastStartTimestamp,deletionProtection,scheduling,resourceStatus,metadata.items"

func toVM(ref vmRef, in *computepb.Instance) (fleet.VM, error) {
	vm := fleet.VM{
		ID:         strconv.FormatUint(in.GetId(), 10),
		Started:    firstTime(in.GetLastStartTimestamp(), in.GetCreationTimestamp()),
		Class:      classOf(in.GetScheduling()),
		Terminates: firstTime(in.GetResourceStatus().GetScheduling().GetTerminationTimestamp(), in.GetScheduling().GetTerminationTime()),
		Group:      groupOf(in.GetMetadata()),
		Protected:  in.GetDeletionProtection(),
		Running:    in.GetStatus() == "RUNNING",
	}
	if in.GetId() == 0 || vm.Started.IsZero() {
		return fleet.VM{}, fmt.Errorf("the response for VM %s lacks its id or its start time", ref)
	}
	vm.ExtraWarning = time.Duration(in.GetScheduling().GetPreemptionNoticeDuration().GetSeconds()) * time.Second
	if in.GetScheduling().GetProvisioningModel() == "FLEX_START" {
		vm.NotRebuilt = flexStart
	}
	if in.GetScheduling().GetOnHostMaintenance() != migrate {
		m := in.GetResourceStatus().GetUpcomingMaintenance()
		if start := firstTime(m.GetWindowStartTime(), m.GetLatestWindowStartTime()); !start.IsZero() {
			vm.Notices = []fleet.Notice{maintenanceNotice("compute/maintenance", fleet.SourceCompute, m.GetType(), start, firstTime(m.GetWindowEndTime()))}
		}
	}
	return vm, nil
}

// classOf tests for Spot first, because a Spot VM may be marked as preemptible too.
func classOf(s *computepb.Scheduling) fleet.Class {
	switch {
	case s.GetProvisioningModel() == "SPOT":
		return fleet.Spot
	case s.GetPreemptible():
		return fleet.Preemptible
	}
	return fleet.Standard
}

// groupOf uses created-by only if it names a group. On a VM without a group it can be any text.
func groupOf(metadata *computepb.Metadata) string {
	for _, item := range metadata.GetItems() {
		if item.GetKey() == "created-by" && groupPattern.MatchString(item.GetValue()) {
			return item.GetValue()
		}
	}
	return ""
}

// firstTime returns the first of the texts that is a time, or zero.
func firstTime(texts ...string) time.Time {
	for _, text := range texts {
		if t, err := time.Parse(time.RFC3339, text); err == nil {
			return wholeSeconds(t)
		}
	}
	return time.Time{}
}

func wholeSeconds(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
