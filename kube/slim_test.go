package kube

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"node-recycler/internal/testenv"
)

func TestNodesArriveWithoutTheirBulk(t *testing.T) {
	w := newWorld(t)
	want := w.AddNodes(t, testenv.BigNode("a"))[0]
	if len(want.Status.Images) == 0 || len(want.ManagedFields) == 0 {
		t.Fatal("the stored Node has nothing to leave out")
	}
	want.Status.Images, want.Status.Capacity, want.Status.Allocatable, want.ManagedFields = nil, nil, nil, nil

	api := w.client.core.Nodes()
	events := must(api.Watch(t.Context(), metav1.ListOptions{}))(t)
	defer events.Stop()
	for how, got := range map[string]runtime.Object{
		"get":   must(api.Get(t.Context(), "a", metav1.GetOptions{}))(t),
		"list":  &must(api.List(t.Context(), metav1.ListOptions{}))(t).Items[0],
		"watch": (<-events.ResultChan()).Object,
	} {
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", how, diff)
		}
	}
}

func TestSlimLeavesWhatIsNotAWholeNodeAlone(t *testing.T) {
	codec := scheme.Codecs.EncoderForVersion(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), corev1.SchemeGroupVersion)
	node := must(runtime.Encode(codec, testenv.BigNode("a")))(t)
	for name, data := range map[string][]byte{
		"nothing":     nil,
		"JSON":        []byte(`{"kind":"Node","status":{"images":[{}]}}`),
		"a pod":       must(runtime.Encode(codec, testenv.Pod("web", "a")))(t),
		"half a Node": node[:len(node)/2],
	} {
		if !bytes.Equal(slim(data), data) {
			t.Errorf("%s was changed", name)
		}
	}
}
