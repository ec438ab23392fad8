package gcp

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"node-recycler/internal/fleet"
)

// The labels and annotations with which GKE describes a Node.
const (
	poolLabel             = "cloud.google.com/gke-nodepool"
	spotLabel             = "cloud.google.com/gke-spot"
	preemptibleLabel      = "cloud.google.com/gke-preemptible"
	provisioningLabel     = "cloud.google.com/gke-provisioning"
	instanceIDAnnotation  = "container.googleapis.com/instance_id"
	terminationAnnotation = "node.gke.io/machine-termination-datetime"
)

// How GKE announces host maintenance of nodes that cannot live-migrate.
const (
	maintenanceTimeLabel   = "cloud.google.com/scheduled-maintenance-time" // in Unix seconds
	maintenanceActiveLabel = "cloud.google.com/active-node-maintenance"
	maintenanceTaint       = "cloud.google.com/impending-node-termination"

	// labelNoticeLife ends a notice whose label GKE has not removed.
	labelNoticeLife = 6 * time.Hour
	// latestMaintenance is in the year 2100. A larger number is not in seconds.
	latestMaintenance = 4102444800
)

// Scheme is the start of the providerID of a Node on Compute Engine.
func (*Cloud) Scheme() string { return "gce" }

// Describe reads GKE's labels, annotations and taints.
func (*Cloud) Describe(n *fleet.Node, m fleet.Metadata) {
	n.Pool = cmp.Or(m.Labels[poolLabel], n.Pool)
	if n.Cloud() != "aws" { // on AWS, only the providerID names the instance
		n.InstanceID = m.Annotations[instanceIDAnnotation]
	}
	if at, err := time.Parse(time.RFC3339, m.Annotations[terminationAnnotation]); err == nil {
		n.Terminates = at.UTC()
	}
	// Spot is tested first, because a Spot VM may be labelled as preemptible too.
	switch provisioning := m.Labels[provisioningLabel]; {
	case fleet.IsTrue(m.Labels[spotLabel]), provisioning == "spot":
		n.Class = fleet.Spot
	case fleet.IsTrue(m.Labels[preemptibleLabel]), provisioning == "preemptible":
		n.Class = fleet.Preemptible
	}
	n.Notices = append(n.Notices, labelNotices(m)...)
}

// labelNotices reads no clock, so the same labels always give the same notices.
// They end when GKE removes the labels and the taint.
func labelNotices(m fleet.Metadata) []fleet.Notice {
	var notices []fleet.Notice
	if seconds, err := strconv.ParseInt(m.Labels[maintenanceTimeLabel], 10, 64); err == nil && seconds > 0 && seconds < latestMaintenance {
		at := time.Unix(seconds, 0).UTC()
		notices = append(notices, fleet.Notice{
			ID: "gke-label/scheduled", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel,
			Detail: "host maintenance is scheduled", Deadline: at, Ends: at.Add(labelNoticeLife),
		})
	}
	if m.Labels[maintenanceActiveLabel] == "ONGOING" || slices.Contains(m.Taints, maintenanceTaint) {
		notices = append(notices, fleet.Notice{
			ID: "gke-label/active", Kind: fleet.ScheduledEvent, Source: fleet.SourceGKELabel,
			Detail: "host maintenance is under way",
		})
	}
	return notices
}
