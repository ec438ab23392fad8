package gcp

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv/gce"
)

func TestCredentialsAreSoughtAgainUntilTheyWork(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web"})
	secure := httptest.NewTLSServer(f.api)
	defer secure.Close()
	var issued atomic.Int32
	tokens := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/revoked" {
			http.Error(w, `{"error":"invalid_grant"}`, http.StatusBadRequest)
			return
		}
		_, _ = fmt.Fprintf(w, `{"access_token":"token-%d","token_type":"Bearer","expires_in":3600}`, issued.Add(1))
	}))
	defer tokens.Close()

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	wantError(t, err, nil)
	keyFile := func(path string) string {
		return fmt.Sprintf(`{"type":"service_account","client_email":"test@example.com","private_key":%q,"token_uri":%q}`,
			pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}), tokens.URL+path)
	}
	path := filepath.Join(t.TempDir(), "key.json")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
	cloud := New(Options{Endpoint: secure.URL})
	cloud.session.network().TLSClientConfig = secure.Client().Transport.(*http.Transport).TLSClientConfig
	lookUp := func(want error) {
		t.Helper()
		_, err := cloud.Lookup(t.Context(), n)
		wantError(t, err, want)
	}
	wantToken := func(want string) {
		t.Helper()
		requests := f.api.Requests()
		if got := requests[len(requests)-1].Authorization; got != want {
			t.Errorf("Authorization = %q, want %q", got, want)
		}
	}

	lookUp(fleet.ErrCredentials)
	for _, bad := range []string{"{", keyFile("/revoked")} {
		wantError(t, os.WriteFile(path, []byte(bad), 0o600), nil)
		lookUp(fleet.ErrCredentials)
	}
	f.wantRequests(t, gce.Get, 0)

	wantError(t, os.WriteFile(path, []byte(keyFile("/token")), 0o600), nil)
	lookUp(nil)
	lookUp(nil)
	wantToken("Bearer token-1")

	f.api.Inject(gce.Fault{Status: http.StatusUnauthorized, Times: 1})
	lookUp(fleet.ErrCredentials)
	lookUp(nil)
	wantToken("Bearer token-2")

	// The same key is at hand, but this is plain http.
	_, err = f.Lookup(t.Context(), n)
	wantError(t, err, nil)
	wantToken("")
}

func TestARedirectIsNotFollowed(t *testing.T) {
	f := setUp(t)
	n := f.add(gce.VM{Name: "web"})
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, f.api.URL+r.URL.Path, http.StatusTemporaryRedirect)
	}))
	defer front.Close()
	_, err := New(Options{Endpoint: front.URL}).Delete(t.Context(), n, deletionOf(n.InstanceID, firstRequest))
	wantError(t, err, errTransient)
	f.wantDeletes(t)
}
