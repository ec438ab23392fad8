package kube

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
)

func TestOurMarksAreRecognisedWithoutOurAnnotation(t *testing.T) {
	const (
		cordon      = `{"spec":{"unschedulable":true}}`
		uncordon    = `{"spec":{"unschedulable":null}}`
		exclude     = `{"metadata":{"labels":{"` + corev1.LabelNodeExcludeBalancers + `":"theirs"}}}`
		removeState = `{"metadata":{"annotations":{"node-recycler/state":null}}}`
	)
	f, ctx := newFixture(t), t.Context()
	k := f.watch()
	type step func(node string)
	person := func(patch string) step { return func(node string) { f.edit(node, patch) } }
	state := func(text string) step {
		return person(`{"metadata":{"annotations":{"node-recycler/state":"` + text + `"}}}`)
	}
	mark := func(want func(*fleet.Node) fleet.Marks) step {
		return func(node string) {
			n := must(k.Refresh(ctx, node))(t)
			must(k.Mark(ctx, n, want(n)))(t)
		}
	}
	drain, undo := mark(draining), mark((*fleet.Node).Unmarked)
	// Release 0.1.0 names no field manager, so the API server takes its user agent.
	releasedCordon := func(node string) {
		must(k.core.Nodes().Patch(ctx, node, types.MergePatchType, []byte(cordon), metav1.PatchOptions{}))(t)
	}
	applyCordon := func(node string) {
		body := `{"apiVersion":"v1","kind":"Node","metadata":{"name":"` + node + `"},"spec":{"unschedulable":true}}`
		must(f.Admin.CoreV1().Nodes().Patch(ctx, node, types.ApplyPatchType, []byte(body), metav1.PatchOptions{FieldManager: "kubectl"}))(t)
	}

	both := fleet.Owned{Cordon: true, Exclusion: true}
	for node, c := range map[string]struct {
		steps []step
		want  fleet.Owned
	}{
		"state-removed":            {[]step{drain, person(removeState)}, both},
		"state-damaged":            {[]step{drain, state(`{`)}, both},
		"state-without-retirement": {[]step{drain, state(`{\"v\":1}`)}, both},
		"state-of-a-later-release": {[]step{drain, state(`{\"v\":99}`)}, fleet.Owned{}},
		"cordoned-by-the-release":  {[]step{releasedCordon}, fleet.Owned{Cordon: true}},

		"their-cordon":               {[]step{person(cordon), person(exclude)}, fleet.Owned{}},
		"their-cordon-before-ours":   {[]step{person(cordon), drain, person(removeState)}, fleet.Owned{Exclusion: true}},
		"their-cordon-after-ours":    {[]step{drain, undo, person(cordon), person(exclude)}, fleet.Owned{}},
		"their-cordon-replaces-ours": {[]step{drain, person(uncordon), person(cordon), person(removeState)}, fleet.Owned{Exclusion: true}},
		"their-cordon-beside-ours":   {[]step{drain, applyCordon, person(removeState)}, fleet.Owned{Exclusion: true}},
		"their-label-replaces-ours":  {[]step{drain, person(exclude), person(removeState)}, fleet.Owned{Cordon: true}},
	} {
		f.AddNodes(t, testenv.Node(node))
		for _, step := range c.steps {
			step(node)
		}
		equal(t, node, must(k.Refresh(ctx, node))(t).State.Owned, c.want)
	}
}

func TestOnlyOurOwnAnnotationForTheAutoscalerIsChanged(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	k := f.watch()
	type step func(node string)
	annotate := func(key, value string) step {
		return func(node string) { f.edit(node, `{"metadata":{"annotations":{"`+key+`":`+value+`}}}`) }
	}
	person := func(value string) step { return annotate(fleet.ScaleDownAnnotation, value) }
	disable := func(node string) {
		n := must(k.Refresh(ctx, node))(t)
		must(k.Mark(ctx, n, n.WithScaleDownDisabled(n.Unmarked())))(t)
	}
	undo := func(node string) {
		n := must(k.Refresh(ctx, node))(t)
		must(k.Mark(ctx, n, n.Unmarked()))(t)
	}

	const none = "no annotation"
	for node, c := range map[string]struct {
		steps []step
		want  string
	}{
		"added":                {[]step{disable}, "true"},
		"kept":                 {[]step{disable, disable}, "true"},
		"undone":               {[]step{disable, disable, undo}, none},
		"undone-without-state": {[]step{disable, annotate(fleet.StateAnnotation, "null"), undo}, none},
		"removed-by-a-person":  {[]step{disable, person("null"), disable}, none},
		"their-true":           {[]step{person(`"true"`), disable, undo}, "true"},
		"their-false":          {[]step{person(`"false"`), disable}, "false"},
		"their-empty-value":    {[]step{person(`""`), disable}, ""},
		"theirs-replaces-ours": {[]step{disable, person(`"false"`), undo}, "false"},
	} {
		f.AddNodes(t, testenv.Node(node))
		for _, step := range c.steps {
			step(node)
		}
		got, set := f.node(node).Annotations[fleet.ScaleDownAnnotation]
		if !set {
			got = none
		}
		equal(t, node, got, c.want)
	}
}
