package kube

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"node-recycler/internal/fleet"
)

func TestWhichVolumesAreLocal(t *testing.T) {
	in := func(key, values string) string { return "{key: " + key + ", operator: In, values: [" + values + "]}" }
	term := func(requirements string) string { return "{matchExpressions: [" + requirements + "]}" }
	csi := func(terms string) string {
		return "{csi: {driver: d}, nodeAffinity: {required: {nodeSelectorTerms: [" + terms + "]}}}"
	}
	zone := in("topology.gke.io/zone", "z")
	for spec, want := range map[string]bool{
		"{local: {path: /d}}":                                    true,
		"{hostPath: {path: /d}}":                                 true,
		csi(term(in("kubernetes.io/hostname", "short"))):         true,
		csi(term(in("openebs.io/nodeid", "7"))):                  true,
		csi(term(zone + "," + in("example.com/machine", "a"))):   true,
		csi(term(in("linbit.com/hostname", "b, c"))):             true,
		csi("{matchFields: [" + in("metadata.name", "a") + "]}"): true,

		"{nfs: {server: s, path: /d}}": false,
		csi(""):                        false,
		csi(term(zone)):                false,
		csi(term(in("cloud.google.com/gke-nodepool", "p"))):                      false,
		csi(term(zone) + "," + term(in("kubernetes.io/hostname", "a"))):          false,
		csi(term("{key: kubernetes.io/hostname, operator: NotIn, values: [b]}")): false,
	} {
		var volume corev1.PersistentVolume
		ok(t, yaml.UnmarshalStrict([]byte(spec), &volume.Spec))
		equal(t, spec, isLocal(&volume, "a"), want)
	}
}

func TestOnlyAClearAnnotationMakesDataDisposable(t *testing.T) {
	equal(t, "no annotation", dataPolicyOf(nil), fleet.DataUnmarked)
	equal(t, "as pasted", dataPolicyOf(map[string]string{fleet.DisposableData: " True\n"}), fleet.DataDisposable)
	for value, want := range map[string]fleet.DataPolicy{"true": fleet.DataDisposable, "false": fleet.DataKept, "": fleet.DataKept, "ture": fleet.DataKept} {
		equal(t, value, dataPolicyOf(map[string]string{fleet.DisposableData: value}), want)
	}
}

func TestAClaimThatCannotBeReadIsMarked(t *testing.T) {
	f, ctx := newFixture(t), t.Context()
	size, modes := corev1.ResourceList{"storage": resource.MustParse("1Gi")}, []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	must(f.Admin.CoreV1().PersistentVolumes().Create(ctx, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "on-host"},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: size, AccessModes: modes, PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/d"}},
		},
	}, metav1.CreateOptions{}))(t)
	must(f.Admin.CoreV1().PersistentVolumeClaims("default").Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "data"},
		Spec:       corev1.PersistentVolumeClaimSpec{VolumeName: "on-host", AccessModes: modes, Resources: corev1.VolumeResourceRequirements{Requests: size}},
	}, metav1.CreateOptions{}))(t)

	equal(t, "claims", must(f.client.ReadClaims(ctx, "a", []string{"default/data", "default/gone"}))(t),
		map[string]fleet.Claim{"default/data": {Volume: "on-host", Local: true}, "default/gone": {}})
	for denied, want := range map[string]fleet.Claim{
		"persistentvolumes":      {Volume: "on-host", Unreadable: true},
		"persistentvolumeclaims": {Unreadable: true, Policy: fleet.DataKept},
	} {
		rules := slices.DeleteFunc(Rules(), func(r Rule) bool { return r.Resource == denied })
		claims, err := f.connect(f.account("no-"+denied, rules)).ReadClaims(ctx, "a", []string{"default/data"})
		errorIs(t, err, fleet.ErrDenied)
		equal(t, "without "+denied, claims["default/data"], want)
	}
}

func TestAnUnscheduledPodsClaimIsLocalOnlyOnTheNodeThatItsVolumeMatches(t *testing.T) {
	f, ctx := newFixture(t, "a", "b"), t.Context()
	f.edit("a", `{"metadata":{"labels":{"openebs.io/nodeid":"7"}}}`)
	api := f.Admin.CoreV1()
	var volume corev1.PersistentVolume
	ok(t, yaml.UnmarshalStrict([]byte(`{metadata: {name: on-a}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], local: {path: /d},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: openebs.io/nodeid, operator: In, values: ["7"]}]}]}}}}`), &volume))
	must(api.PersistentVolumes().Create(ctx, &volume, metav1.CreateOptions{}))(t)
	must(api.PersistentVolumeClaims("default").Create(ctx, &corev1.PersistentVolumeClaim{
		ObjectMeta: metav1.ObjectMeta{Name: "db"},
		Spec: corev1.PersistentVolumeClaimSpec{
			VolumeName: "on-a", AccessModes: volume.Spec.AccessModes, Resources: corev1.VolumeResourceRequirements{Requests: volume.Spec.Capacity},
		},
	}, metav1.CreateOptions{}))(t)
	for name, node := range map[string]string{"db": "", "scheduled": "b"} {
		claim := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}
		must(api.Pods("default").Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: corev1.PodSpec{
				NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "i"}}, Volumes: []corev1.Volume{{Name: "data", VolumeSource: claim}},
			},
		}, metav1.CreateOptions{}))(t)
	}
	f.eventually("the API server's cache has both pods", func() bool {
		return len(must(api.Pods("default").List(ctx, metav1.ListOptions{ResourceVersion: "0"}))(t).Items) == 2
	})

	for node, local := range map[string]bool{"a": true, "b": false} {
		pods, claims, err := f.client.UnscheduledClaims(ctx, node)
		ok(t, err)
		equal(t, "pods", len(pods), 1)
		equal(t, "claims for node "+node, claims, map[string]fleet.Claim{"default/db": {Volume: "on-a", Local: local}})
	}
}
