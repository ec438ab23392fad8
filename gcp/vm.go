package gcp

import (
	"fmt"
	"strconv"
	"time"

	"cloud.google.com/go/compute/apiv1/computepb"

	"node-recycler/internal/fleet"
)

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
