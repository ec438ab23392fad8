package e2e

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/rig"
)

// setAvoidHours sets the annotation of the namespace "shop". With "", it removes it.
func setAvoidHours(r *rig.Rig, rules string) {
	r.T.Helper()
	value := "null"
	if rules != "" {
		value = fmt.Sprintf("%q", rules)
	}
	r.Namespace(r.T, "shop")
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, fleet.AvoidHoursAnnotation, value)
	testenv.Must(r.Admin.CoreV1().Namespaces().Patch(r.T.Context(), "shop", types.MergePatchType, patch, metav1.PatchOptions{}))(r.T)
}

func addPodInShop(r *rig.Rig, name, node string) {
	r.T.Helper()
	r.Namespace(r.T, "shop")
	r.AddPod(name, node, func(pod *corev1.Pod) { pod.Namespace = "shop" })
}

// plannedEvictions returns the messages of a pod's EvictionPlanned Events, in no order.
func plannedEvictions(r *rig.Rig, pod string) (messages []string) {
	r.T.Helper()
	selector := metav1.ListOptions{FieldSelector: "reason=EvictionPlanned,involvedObject.name=" + pod}
	for _, e := range testenv.Must(r.Admin.CoreV1().Events("shop").List(r.T.Context(), selector))(r.T).Items {
		messages = append(messages, e.Message)
	}
	return messages
}

func awaitPlannedEviction(r *rig.Rig, pod, text string) {
	r.T.Helper()
	r.Eventually("EvictionPlanned on "+pod+" to say "+text, func() bool {
		return slices.ContainsFunc(plannedEvictions(r, pod), func(message string) bool { return strings.Contains(message, text) })
	})
}

func TestANamespacesHoursMoveTheStartWhileItHasAPodOnTheNode(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", 16*time.Hour)
	addPodInShop(r, "checkout", "web-1")
	leader := r.StartForCommands("LEADER_ELECT=true")
	standby := r.Start()
	usual := r.AwaitPhase("web-1", fleet.Planned).Plan.Start
	start := func() time.Time { return r.State("web-1").Plan.Start }
	busy, busyFrom := hours(5*time.Hour, 10*time.Hour), fromNow(5*time.Hour)

	setAvoidHours(r, busy)
	r.Eventually("the start to move before the hours", func() bool { return start().Before(busyFrom) })
	const note = "moved out of the avoid-hours of namespace shop"
	leader.AwaitPlan(note)
	standby.AwaitPlan(note)
	assert.Contains(t, r.RunAsAdmin("plan").Stdout, note)
	for from, plan := range map[string]map[string]rig.PlanRow{
		"the leader": leader.Plan(), "the standby": standby.Plan(), "a user who may not list Namespaces": r.Plan(),
	} {
		assert.Equal(t, "the start in the plan of "+from, plan["web-1"].Start, start())
	}
	_, served := leader.Get("/api/v1/plan")
	assert.Equal(t, "the plan of a user who may", withoutNow(r.RunAsAdmin("plan", "-o", "json").Stdout), withoutNow(served))

	setAvoidHours(r, "")
	r.Eventually("the start to move back without the annotation", func() bool { return start().Equal(usual) })
	setAvoidHours(r, busy)
	r.Eventually("the start to move again", func() bool { return start().Before(busyFrom) })
	r.RemovePodsOn(t, "web-1")
	r.Eventually("the start to move back without the pod", func() bool { return start().Equal(usual) })
	r.WantNoDisruption()
}

func TestHoursThatCannotBeUsedDrawAWarningInTheirNamespace(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddNode("web-1", 16*time.Hour)
	addPodInShop(r, "checkout", "web-1")
	controller := r.StartWithoutLease()
	usual := r.AwaitPhase("web-1", fleet.Planned).Plan.Start
	for rules, why := range map[string]string{"Mon-Fri 9-5": "09:00-17:00", "Mon-Sun": "leaves no time", strings.Repeat("Sat; ", 1000): "the limit is 4096"} {
		setAvoidHours(r, rules)
		r.AwaitWarningIn("shop", fleet.ReasonAvoidHoursIgnored, why)
		assert.Equal(t, "the start", controller.Plan()["web-1"].Start, usual)
	}
	assert.Contains(t, controller.Stdout(), `"namespace":"shop"`)
}

func TestAControllerThatMayNotListNamespacesWarnsOnceAndRecycles(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Add(due("old"))
	account := r.AccountWithout("list", "namespaces")
	controller := r.StartWithoutLease("KUBECONFIG=" + account)
	controller.AwaitEnd("old", fleet.Recycled)
	controller.Eventually("more attempts", func() bool { return len(r.RequestsTo("list", "namespaces")) >= 4 })
	controller.AwaitReady()
	assert.Equal(t, "warnings", len(controller.Logs(rig.Entry{Severity: "warning", Message: "namespaces"})), 1)
	assert.Contains(t, r.StartCommand(account, "check", "-n", rig.Namespace).Wait().Stdout, "list namespaces", "ignores the annotation node-recycler/avoid-hours")
}

func TestEvictionPlannedComesOnceAcrossARestartAndIsCorrected(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", 23*time.Hour+20*time.Minute)
	addPodInShop(r, "checkout", "web-1")
	const tokyo = "TIMEZONE=Asia/Tokyo"
	first := r.StartForCommands(tokyo)
	start := r.AwaitPhase("web-1", fleet.Planned).Plan.Start.In(time.FixedZone("JST", 9*60*60))
	awaitPlannedEviction(r, "checkout", "This pod will be evicted at about "+start.Format("Mon 2 Jan 15:04 MST"))
	assert.Contains(t, plannedEvictions(r, "checkout")[0], "Its node web-1 is retired then, because its VM is near its deadline", "It has no controller", "Run it from a Deployment")
	assert.Equal(t, "lines in the log", len(first.Logs(rig.Entry{Reason: fleet.ReasonEvictionPlanned})), 0)
	first.Stop()

	// The Events are written in the order of the pods' names, so this pod's comes last.
	addPodInShop(r, "late", "web-1")
	r.StartWithoutLease(tokyo)
	awaitPlannedEviction(r, "late", "This pod will be evicted")
	assert.Equal(t, "Events of the first pod", len(plannedEvictions(r, "checkout")), 1)

	r.RunAsOperator("pause")
	awaitPlannedEviction(r, "checkout", "is postponed or cancelled")
	r.RunAsOperator("resume")
	awaitPlannedEviction(r, "checkout", "The plan has changed. This pod will be evicted at about")
	assert.Equal(t, "Events of the first pod in the end", len(plannedEvictions(r, "checkout")), 3)
	r.WantNoDisruption()
}

func TestADryRunPlansAroundANamespacesHoursAndSendsNoEvent(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.AddUnrelatedNode()
	r.AddNode("web-1", 22*time.Hour)
	addPodInShop(r, "checkout", "web-1")
	setAvoidHours(r, hours(45*time.Minute, 3*time.Hour))
	controller := r.Start("DRY_RUN=true", everySecond)
	controller.AwaitPlan("moved out of the avoid-hours of namespace shop")
	controller.AwaitReconciles()
	assert.Equal(t, "Events", r.Writes("events"), nil)
}

// teamMember returns a kubeconfig that has one of the built-in roles in the namespace "shop", and nothing else.
func teamMember(r *rig.Rig, role string) string {
	r.T.Helper()
	kubeconfig := r.KubeconfigFor(r.T, "shop", role)
	testenv.Must(r.Admin.RbacV1().RoleBindings("shop").Create(r.T.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: "shop", Name: role}},
	}, metav1.CreateOptions{}))(r.T)
	r.Eventually("the role "+role+" to be in force", func() bool {
		_, err := runInShell(r, kubeconfig, "kubectl -n shop get events")
		return err == nil
	})
	return kubeconfig
}

func runInShell(r *rig.Rig, kubeconfig, line string) (string, error) {
	return testenv.Output(testenv.Command([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + r.T.TempDir(), "KUBECONFIG=" + kubeconfig}, "sh", "-c", line))
}

func TestEveryCommandForOwnersWorksWithABuiltInRoleInOneNamespace(t *testing.T) {
	testenv.Need(t, "kubectl", "sh")
	r := rig.New(t, rig.Options{Workloads: true})
	r.AddNode("web-1", 23*time.Hour+20*time.Minute)
	r.Deploy(rig.Workload{Name: "checkout", Namespace: "shop"})
	testenv.Must(r.Admin.CoreV1().PersistentVolumeClaims("shop").Create(t.Context(), &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data-cache-0"}, Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
		},
	}, metav1.CreateOptions{}))(t)
	setAvoidHours(r, "Caturday")
	r.StartWithoutLease()
	r.AwaitWarningIn("shop", fleet.ReasonAvoidHoursIgnored, "Caturday")
	awaitPlannedEviction(r, r.PodsOf("checkout")[0].Name, "a copy starts before that pod is evicted")
	viewer, editor := teamMember(r, "view"), teamMember(r, "edit")

	page := string(testenv.Must(os.ReadFile("../docs/workloads.md"))(t))
	var output string
	for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(page, -1) {
		for line := range strings.Lines(block[1]) {
			kubeconfig := editor
			if strings.Contains(line, " get ") {
				kubeconfig = viewer
			}
			out, err := runInShell(r, kubeconfig, line)
			if err != nil {
				t.Errorf("%s%v", line, err)
			}
			output += out
		}
	}
	assert.Contains(t, output, "EvictionPlanned", "restarted", "node-recycler/avoid-hours: Caturday", "AvoidHoursIgnored", "annotated")
	assert.Equal(t, "our own commands on the page, which need more rights", regexp.MustCompile("`node-recycler [a-z]+").FindAllString(page, -1), nil)
	for _, member := range []string{editor, teamMember(r, "admin")} {
		_, err := runInShell(r, member, "kubectl annotate --overwrite namespace shop node-recycler/avoid-hours=Sat")
		assert.Contains(t, fmt.Sprint(err), "forbidden")
	}
}
