package charttest

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestEstafettesImageIsNotRun(t *testing.T) {
	t.Parallel()
	_, err := template(t, readFile(t, "testdata/estafette-values.yaml"))
	if err == nil {
		t.Fatal("accepted")
	}
	mentions(t, err.Error(), "estafette's image", "--set image.repository=")
}

func TestEstafettesValuesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	m := render(t, readFile(t, "testdata/estafette-values.yaml"), "--set", "image.repository=example.com/node-recycler")
	p := m.controller(t)
	c := settings(t, p)

	equal(t, "drain timeout and interval", []time.Duration{c.Plan.Default.DrainTimeout, c.Interval}, []time.Duration{10 * time.Minute, 5 * time.Minute})
	equal(t, "log format", c.LogFormat, "json")
	for hour, want := range map[int]bool{8: false, 9: true, 10: false, 12: false, 17: true} {
		at := time.Date(2030, 1, 1, hour, 30, 0, 0, time.UTC)
		equal(t, "allowed at "+at.String(), c.Plan.Default.Calendar.Allowed(at), want)
	}
	for pool, want := range map[string]bool{"batch": true, "web": false} {
		labels := map[string]string{"cloud.google.com/gke-preemptible": "true", "cloud.google.com/gke-nodepool": pool}
		equal(t, pool+" managed", c.Scope(labels).Managed, want)
	}
	equal(t, "key file, given its placeholder", p.Env["GOOGLE_APPLICATION_CREDENTIALS"], "")
	equal(t, "read-only, given an empty securityContext", *m.controllerPod(t).Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem, true)
	for _, object := range m {
		equal(t, "extra label of "+object.GetKind(), object.GetLabels()["team"], "platform")
	}
}

func TestEstafettesServiceAccountControllerGetsASecretToFill(t *testing.T) {
	t.Parallel()
	m := render(t, `{fullnameOverride: old, secret: {useGcpServiceAccountAnnotation: true}}`)
	secret := one[corev1.Secret](t, m, "Secret")
	equal(t, "annotations", secret.Annotations, map[string]string{"estafette.io/gcp-service-account": "true", "estafette.io/gcp-service-account-name": "old"})
	equal(t, "keys", len(secret.Data), 0)
	volume := m.controllerPod(t).Spec.Volumes[0].Secret
	equal(t, "mounted", volume.SecretName+"/"+volume.Items[0].Key, "old/service-account-key.json")
}
