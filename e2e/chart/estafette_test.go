package chart

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
)

func TestEstafettesImageIsNotRun(t *testing.T) {
	t.Parallel()
	_, err := helm.Template(t, testenv.ReadFile(t, "testdata/estafette-values.yaml"))
	if err == nil {
		t.Fatal("accepted")
	}
	assert.Contains(t, err.Error(), "estafette's image", "--set image.repository=")
}

func TestEstafettesValuesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	m := helm.Render(t, testenv.ReadFile(t, "testdata/estafette-values.yaml"), "--set", "image.repository=example.com/node-recycler")
	p := controller(t, m)
	c := settings(t, p)

	assert.Equal(t, "drain timeout and interval", []time.Duration{c.Plan.Default.DrainTimeout, c.Interval}, []time.Duration{10 * time.Minute, 5 * time.Minute})
	assert.Equal(t, "log format", c.LogFormat, "json")
	for hour, want := range map[int]bool{8: false, 9: true, 10: false, 12: false, 17: true} {
		at := time.Date(2030, 1, 1, hour, 30, 0, 0, time.UTC)
		assert.Equal(t, "allowed at "+at.String(), c.Plan.Default.Calendar.Allowed(at), want)
	}
	for pool, want := range map[string]bool{"batch": true, "web": false} {
		labels := map[string]string{"cloud.google.com/gke-preemptible": "true", "cloud.google.com/gke-nodepool": pool}
		assert.Equal(t, pool+" managed", c.Scope(labels).Managed, want)
	}
	assert.Equal(t, "key file, given its placeholder", p.Env["GOOGLE_APPLICATION_CREDENTIALS"], "")
	assert.Equal(t, "read-only, given an empty securityContext", *controllerPod(t, m).Spec.Containers[0].SecurityContext.ReadOnlyRootFilesystem, true)
	for _, object := range m {
		assert.Equal(t, "extra label of "+object.GetKind(), object.GetLabels()["team"], "platform")
	}
}

func TestEstafettesServiceAccountControllerGetsASecretToFill(t *testing.T) {
	t.Parallel()
	m := helm.Render(t, `{fullnameOverride: old, secret: {useGcpServiceAccountAnnotation: true}}`)
	secret := helm.One[corev1.Secret](t, m, "Secret")
	assert.Equal(t, "annotations", secret.Annotations, map[string]string{"estafette.io/gcp-service-account": "true", "estafette.io/gcp-service-account-name": "old"})
	assert.Equal(t, "keys", len(secret.Data), 0)
	volume := controllerPod(t, m).Spec.Volumes[0].Secret
	assert.Equal(t, "mounted", volume.SecretName+"/"+volume.Items[0].Key, "old/service-account-key.json")
}
