package testenv

import (
	"context"
	"crypto/sha256"
	"fmt"
	"hash/crc32"
	"strconv"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	"node-recycler/internal/testenv/assert"
)

// Where the Nodes that are built here claim to be.
const (
	Project = "test-project"
	Zone    = "europe-west1-b"
	Pool    = "preemptible-pool"
)

// InstanceAnnotation is where GKE puts the id of a Node's VM.
const InstanceAnnotation = "container.googleapis.com/instance_id"

// Node builds a Ready, preemptible Node as GKE would, with a new boot id.
func Node(name string) *corev1.Node {
	now := metav1.Now()
	room := corev1.ResourceList{"cpu": resource.MustParse("4"), "memory": resource.MustParse("16Gi"), "pods": resource.MustParse("110")}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: name,
			Labels: map[string]string{
				"cloud.google.com/gke-nodepool": Pool, "cloud.google.com/gke-preemptible": "true",
				"cloud.google.com/gke-provisioning": "preemptible",
				corev1.LabelTopologyZone:            Zone, corev1.LabelHostname: name, corev1.LabelOSStable: "linux",
			},
			Annotations: map[string]string{InstanceAnnotation: strconv.Itoa(int(crc32.ChecksumIEEE([]byte(name))))},
		},
		Spec: corev1.NodeSpec{ProviderID: "gce://" + Project + "/" + Zone + "/" + name},
		Status: corev1.NodeStatus{
			Capacity: room, Allocatable: room,
			Conditions: []corev1.NodeCondition{{
				Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: now, LastTransitionTime: now,
			}},
			NodeInfo: corev1.NodeSystemInfo{BootID: string(uuid.NewUUID()), OperatingSystem: "linux", Architecture: "amd64"},
		},
	}
}

// BigNode is Node at the size of a real one: about 9.5 kB of JSON, mostly images.
func BigNode(name string) *corev1.Node {
	n := Node(name)
	for i := range 15 {
		n.Labels[fmt.Sprintf("cloud.google.com/gke-feature-%02d", i)] = "enabled"
	}
	for _, kind := range []corev1.NodeConditionType{
		"MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable", "KernelDeadlock", "ReadonlyFilesystem", "FrequentKubeletRestart",
	} {
		c := n.Status.Conditions[0]
		c.Type, c.Status, c.Reason, c.Message = kind, corev1.ConditionFalse, "No"+string(kind), "the node is functioning properly"
		n.Status.Conditions = append(n.Status.Conditions, c)
	}
	for i := range 25 {
		image := fmt.Sprintf("registry.example/team-%02d/production/service-component-%02d", i, i)
		n.Status.Images = append(n.Status.Images, corev1.ContainerImage{
			Names: []string{fmt.Sprintf("%s@sha256:%x", image, sha256.Sum256([]byte(image))), image + ":v1.30.2-gke.1587003"}, SizeBytes: 123456789,
		})
	}
	return n
}

// Pod builds a pod on a node, in namespace "default" and labelled app=name.
func Pod(name, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name, Labels: map[string]string{"app": name}, Annotations: map[string]string{}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "registry.example/app"}}},
	}
}

// Deployment builds one in namespace "default", whose pods are labelled app=name.
func Deployment(name string, replicas int32) *appsv1.Deployment {
	pod := Pod(name, "")
	return &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: name},
		Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec},
		},
	}
}

// StatefulSetLike builds a StatefulSet with the name and the pods of a Deployment.
func StatefulSetLike(d *appsv1.Deployment) *appsv1.StatefulSet {
	return &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{
		Replicas: d.Spec.Replicas, Selector: d.Spec.Selector, Template: d.Spec.Template,
		ServiceName: d.Name, PodManagementPolicy: appsv1.ParallelPodManagement,
	}}
}

// Service builds a Service for the pods labelled app=app.
func Service(app string, port int32) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: app},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": app}, Ports: []corev1.ServicePort{{Port: port}}},
	}
}

// Budget builds a PodDisruptionBudget in namespace "default" for the pods labelled app=app.
func Budget(app string, minAvailable int32) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: app},
		Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(minAvailable)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}},
		},
	}
}

// AddNodes creates Nodes, a few at a time, and returns them as stored.
func (c *Cluster) AddNodes(t testing.TB, nodes ...*corev1.Node) []*corev1.Node {
	t.Helper()
	return createAll(t, nodes, func(n *corev1.Node) (*corev1.Node, error) {
		return c.Admin.CoreV1().Nodes().Create(t.Context(), n, metav1.CreateOptions{})
	})
}

// FindNode returns a Node, or nil if there is none.
func (c *Cluster) FindNode(t testing.TB, name string) *corev1.Node {
	t.Helper()
	n, err := c.Admin.CoreV1().Nodes().Get(t.Context(), name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	assert.NoError(t, err)
	return n
}

// AddPods creates pods, a few at a time, and returns them as stored. A pod that
// is given a phase gets its status too, which needs that no Kubelet is running.
func (c *Cluster) AddPods(t testing.TB, pods ...*corev1.Pod) []*corev1.Pod {
	t.Helper()
	return createAll(t, pods, func(pod *corev1.Pod) (*corev1.Pod, error) {
		api := c.Admin.CoreV1().Pods(pod.Namespace)
		stored, err := api.Create(t.Context(), pod, metav1.CreateOptions{})
		if err != nil || pod.Status.Phase == "" {
			return stored, err
		}
		stored.Status = pod.Status
		return api.UpdateStatus(t.Context(), stored, metav1.UpdateOptions{})
	})
}

// RemovePodsOn deletes the objects of a node's pods at once, as when its VM has gone.
// It may be called from any goroutine.
func (c *Cluster) RemovePodsOn(t testing.TB, node string) {
	// A request that is cancelled could still land, in the next test's cluster.
	ctx, api := context.WithoutCancel(t.Context()), c.Admin.CoreV1()
	pods, err := api.Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		t.Error(err)
		return
	}
	for _, pod := range pods.Items {
		// It fails only if the pod is gone already.
		_ = api.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}
}

// Running gives a pod the status of one that runs and is ready, for AddPods.
func Running(pod *corev1.Pod) *corev1.Pod {
	pod.Status = runningStatus(true)
	return pod
}

func createAll[T any](t testing.TB, objects []T, create func(T) (T, error)) []T {
	t.Helper()
	const workers = 8
	stored, errs := make([]T, len(objects)), make([]error, len(objects))
	var running sync.WaitGroup
	for first := range workers {
		running.Go(func() {
			for i := first; i < len(objects); i += workers {
				stored[i], errs[i] = create(objects[i])
			}
		})
	}
	running.Wait()
	for _, err := range errs {
		assert.NoError(t, err)
	}
	return stored
}
