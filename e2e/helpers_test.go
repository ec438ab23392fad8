package e2e

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv/rig"
)

const (
	day = 24 * time.Hour
	// leadTime is the sum of the defaults of DRAIN_TIMEOUT and SAFETY_MARGIN.
	leadTime = 10 * time.Minute
	// everySecond is for a test that calls AwaitReconciles, or that waits for periodic work.
	// Other tests keep the default, so that they fail if a change does not wake the controller.
	everySecond = "INTERVAL=1"
	// noScheduler is for a test whose pods have a controller, in a cluster where no placeholder would get a node.
	noScheduler = "MAKE_ROOM=false"
)

// due describes a node that is due. It has a pool, and so a budget, of its own.
func due(name string) rig.Machine { return rig.Machine{Name: name, Age: rig.Due, Pool: name} }

func annotated(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Annotations[key] = value }
}

func notReadyForAnHour(n *corev1.Node) {
	n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(fromNow(-time.Hour))
}

func grace(seconds int64) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.TerminationGracePeriodSeconds = &seconds }
}

func ownedBy(kind string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: kind, Name: "owner", UID: "owner", Controller: new(true)}}
	}
}

// fromNow returns a time in whole seconds, as the clouds state it.
func fromNow(d time.Duration) time.Time { return time.Now().Add(d).Truncate(time.Second) }

// hours returns a calendar rule for the hours between two offsets from now.
func hours(from, to time.Duration) string {
	now := time.Now().UTC()
	return now.Add(from).Format("15:04") + " - " + now.Add(to).Format("15:04")
}

// closedWindow returns settings whose window opens in three hours, and that time in their zone.
func closedWindow() (env []string, opens time.Time) {
	opens = time.Now().In(time.FixedZone("JST", 9*60*60)).Add(3 * time.Hour).Truncate(time.Minute)
	return []string{"TIMEZONE=Asia/Tokyo", "WHITELIST_HOURS=" + opens.Format("15:04") + "-" + opens.Add(2*time.Hour).Format("15:04")}, opens
}
