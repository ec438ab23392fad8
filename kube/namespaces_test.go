package kube

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

// avoid creates a Namespace if need be, and sets its annotation.
func (f *fixture) avoid(namespace, rules string) fleet.Namespace {
	f.Namespace(f.t, namespace)
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, fleet.AvoidHoursAnnotation, rules)
	stored := must(f.Admin.CoreV1().Namespaces().Patch(f.t.Context(), namespace, types.MergePatchType, patch, metav1.PatchOptions{}))(f.t)
	return fleet.Namespace{Name: namespace, UID: string(stored.UID), AvoidHours: rules}
}

func podIn(namespace, name, node string) *corev1.Pod {
	pod := testenv.Pod(name, node)
	pod.Namespace = namespace
	return pod
}

func (f *fixture) deletePodIn(namespace, name string) {
	ok(f.t, f.Admin.CoreV1().Pods(namespace).Delete(f.t.Context(), name, metav1.DeleteOptions{}))
}

// watchNamespaces returns the names of the nodes that are reported, and "" for each change of the list.
func (f *fixture) watchNamespaces(k *Cluster) *record[string] {
	reported := &record[string]{}
	k.WatchNamespaces(func() { reported.add("") }, reported.add)
	return reported
}

func (f *fixture) awaitNamespaces(k *Cluster, state fleet.ReadState, list ...fleet.Namespace) {
	f.t.Helper()
	want := fleet.Namespaces{List: list, State: state}
	f.eventually(fmt.Sprintf("the namespaces to be %.200v", want), func() bool { return k.Snapshot().Namespaces.Equal(want) })
}

// reportedUpTo waits until a node is reported, and returns the reports since the last call.
func (f *fixture) reportedUpTo(reported *record[string], node string) []string {
	f.t.Helper()
	f.eventually(fmt.Sprintf("%q to be reported", node), func() bool { return slices.Contains(reported.all(), node) })
	return reported.take()
}

func (f *fixture) clientWithout(resource string) *Client {
	rules := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == resource })
	return must(Connect(Options{Kubeconfig: f.account("no-"+resource, rules), Namespace: home, Log: f.client.log}))(f.t)
}

func TestNoPodIsReadUntilANamespaceHasAvoidHours(t *testing.T) {
	f := newFixture(t)
	f.avoid("blank", " \n")
	f.AddPods(t, podIn("blank", "web", "a"), testenv.Pod("web", "a"))
	k := f.watch()
	f.watchNamespaces(k)
	f.awaitNamespaces(k, fleet.Read)
	f.eventually("the watch", func() bool { return f.count("watch", "namespaces") == 1 })
	equal(t, "lists of namespaces", f.count("list", "namespaces"), 1)
	list, onNodes := f.client.ReadNamespaces(t.Context())
	equal(t, "what a command reads", list, fleet.Namespaces{})
	equal(t, "nodes", onNodes, nil)
	equal(t, "requests for pods", f.count("list", "pods")+f.count("watch", "pods"), 0)

	f.awaitNamespaces(k, fleet.Read, f.avoid("blank", "Mon"))
	equal(t, "namespaces on the node", k.NamespacesOn("a"), []string{"blank"})
	for _, r := range f.Requests(t) {
		if r.Resource == "pods" && r.Namespace != "blank" && r.Namespace != home {
			t.Errorf("pods were read in namespace %q", r.Namespace)
		}
	}
}

func TestOnlyPodsThatADrainWouldMoveCountForTheirNamespace(t *testing.T) {
	f := newFixture(t)
	bank, shop := f.avoid("bank", "Sat"), f.avoid("shop", "Mon-Fri 09:00-17:00")
	daemon, mirror, finished := podIn("shop", "daemon", "daemon"), podIn("shop", "mirror", "mirror"), podIn("shop", "finished", "finished")
	daemon.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "logs", UID: "logs", Controller: new(true)}}
	mirror.Annotations[corev1.MirrorPodAnnotationKey] = "hash"
	finished.Status.Phase = corev1.PodSucceeded
	placeholder := podIn("shop", "placeholder", "placeholder")
	placeholder.Labels = map[string]string{placeholderLabel: "true"}
	f.AddPods(t, daemon, mirror, finished, placeholder, podIn("shop", "terminating", "terminating"), podIn("shop", "pending", ""),
		podIn("shop", "web-1", "a"), podIn("shop", "web-2", "b"), podIn("bank", "ledger", "b"))
	f.deletePodIn("shop", "terminating")

	want := map[string][]string{"a": {"shop"}, "b": {"bank", "shop"}}
	k := f.watch()
	f.watchNamespaces(k)
	f.awaitNamespaces(k, fleet.Read, bank, shop)
	equal(t, "what the cache has", k.NamespacesOnAll(), want)
	list, onNodes := f.client.ReadNamespaces(t.Context())
	equal(t, "the list that a command reads", list, k.Snapshot().Namespaces)
	equal(t, "the nodes that a command reads", onNodes, want)
}

func TestANodeIsReportedOnlyWhenItsNamespacesChange(t *testing.T) {
	f := newFixture(t)
	f.avoid("shop", "Sat")
	f.AddPods(t, podIn("shop", "web-1", "a"))
	k := f.watch()
	reported := f.watchNamespaces(k)
	equal(t, "at first", f.reportedUpTo(reported, ""), []string{"a", ""})

	f.AddPods(t, testenv.Running(podIn("shop", "web-2", "a")))
	f.deletePodIn("shop", "web-1")
	f.Namespace(t, "other")
	f.AddPods(t, podIn("shop", "web-3", "b"))
	equal(t, "while a pod stays", f.reportedUpTo(reported, "b"), []string{"b"})

	f.deletePodIn("shop", "web-2")
	equal(t, "when the last pod stops", f.reportedUpTo(reported, "a"), []string{"a"})
	equal(t, "namespaces on its node", k.NamespacesOn("a"), nil)

	shop := f.avoid("shop", "Sun")
	equal(t, "when the rules change", f.reportedUpTo(reported, ""), []string{""})
	equal(t, "the list", k.Snapshot().Namespaces.List, []fleet.Namespace{shop})

	f.avoid("shop", "")
	equal(t, "when the rules are removed", f.reportedUpTo(reported, ""), []string{"b", ""})
	equal(t, "nodes", k.NamespacesOnAll(), nil)

	f.avoid("shop", "Sat")
	equal(t, "when they come back", f.reportedUpTo(reported, ""), []string{"b", ""})
}

func TestAPodThatAListFindsOnAnotherNodeLeavesItsOldNode(t *testing.T) {
	onNodes := newNamespacesByNode(func(string) {})
	w := newFixture(t).client.newMovingPodsWatch(t.Context(), "shop", onNodes)
	for i, node := range []string{"a", "b"} {
		pod := podIn("shop", "db-0", node)
		pod.UID, pod.ResourceVersion = types.UID(node), fmt.Sprint(i+1)
		w.put(pod)
	}
	equal(t, "nodes", onNodes.all(), map[string][]string{"b": {"shop"}})
}

func TestTheCacheOfNodesDoesNotWaitForTheNamespacesOrTheirPods(t *testing.T) {
	for _, slow := range []string{"GET /api/v1/namespaces?", "GET /api/v1/namespaces/shop/pods?"} {
		t.Run(slow, func(t *testing.T) {
			f := newFixture(t, "a")
			shop := f.avoid("shop", "Sat")
			arrived, release := f.hold(slow)
			k := f.client.Watch(t.Context(), f.changed.add, f.podsChanged.add)
			f.watchNamespaces(k)
			f.eventually("the list to be sent", func() bool { return arrived.Load() > 0 })
			ok(t, k.WaitSynced(t.Context()))
			ok(t, k.CatchUp(t.Context()))
			equal(t, "stale", k.Stale(), false)
			equal(t, "namespaces", k.Snapshot().Namespaces, fleet.Namespaces{State: fleet.Reading})
			release()
			f.awaitNamespaces(k, fleet.Read, shop)
		})
	}
}

func TestWithoutTheRightTheNamespacesAreUnreadableAndThereIsOneWarning(t *testing.T) {
	f := newFixture(t)
	shop := f.avoid("shop", "Sat")
	client := f.clientWithout("namespaces")
	k := client.Watch(t.Context(), f.changed.add, f.podsChanged.add)
	f.watchNamespaces(k)
	f.awaitNamespaces(k, fleet.Unreadable)
	f.eventually("more attempts", func() bool { return f.count("list", "namespaces") >= 3 })
	equal(t, "warnings", f.warnings(), []string{"Cannot watch namespaces for the annotation node-recycler/avoid-hours; trying again"})

	list, _ := client.ReadNamespaces(t.Context())
	equal(t, "for a command that may not list Namespaces", list, fleet.Namespaces{State: fleet.Unreadable})
	list, _ = f.clientWithout("pods").ReadNamespaces(t.Context())
	equal(t, "for a command that may not list pods", list, fleet.Namespaces{List: []fleet.Namespace{shop}, State: fleet.Unreadable})

	role := must(f.Admin.RbacV1().ClusterRoles().Get(t.Context(), "testenv-"+home+"-no-namespaces", metav1.GetOptions{}))(t)
	role.Rules = must(f.Admin.RbacV1().ClusterRoles().Get(t.Context(), "testenv-"+home+"-controller", metav1.GetOptions{}))(t).Rules
	must(f.Admin.RbacV1().ClusterRoles().Update(t.Context(), role, metav1.UpdateOptions{}))(t)
	f.awaitNamespaces(k, fleet.Read, shop)
}

func TestAnAnnotationThatIsTooLongIsRefusedAndItsPodsAreNotRead(t *testing.T) {
	f := newFixture(t)
	longest, tooLong := f.avoid("longest", strings.Repeat("#", maxAvoidHours)), f.avoid("too-long", strings.Repeat("#", maxAvoidHours+1))
	tooLong.AvoidHours, tooLong.Refused = "", "it has 4097 bytes, and the limit is 4096"
	k := f.watch()
	f.watchNamespaces(k)
	f.awaitNamespaces(k, fleet.Read, longest, tooLong)
	equal(t, "lists of pods", f.count("list", "pods"), 1)
}

func TestTheNewestNamespacesAreRefusedPastTheLimit(t *testing.T) {
	annotated := []*annotatedNamespace{
		{fleet.Namespace{Name: "a-newest", AvoidHours: "Sat"}, noon.Add(time.Hour)},
		{fleet.Namespace{Name: "b-too-long", Refused: "too long"}, noon},
	}
	for i := range maxNamespaces {
		annotated = append(annotated, &annotatedNamespace{fleet.Namespace{Name: fmt.Sprint("team-", i), AvoidHours: "Sat"}, noon})
	}
	list := limitNamespaces(annotated)
	equal(t, "the newest", list[0], fleet.Namespace{Name: "a-newest", Refused: "500 older Namespaces have this annotation, which is the limit"})
	equal(t, "used", len(usedNames(list)), maxNamespaces)
}

func TestAWarningAboutANamespaceIsRecordedInThatNamespace(t *testing.T) {
	f := newFixture(t)
	shop, r := f.avoid("shop", "Caturday"), f.client.Events(t.Context())
	r.flush = time.Minute
	r.Record(fleet.Event{Reason: fleet.ReasonAvoidHoursIgnored, Warning: true, Namespace: &shop, Message: "Ignored"})
	r.Close()
	var got []string
	for _, e := range must(f.Admin.CoreV1().Events("shop").List(t.Context(), metav1.ListOptions{}))(t).Items {
		got = append(got, strings.Join([]string{e.InvolvedObject.Kind, e.InvolvedObject.Name, e.Type, e.Reason, e.Message}, "|"))
	}
	equal(t, "events", got, []string{"Namespace|shop|Warning|AvoidHoursIgnored|Ignored"})
}
