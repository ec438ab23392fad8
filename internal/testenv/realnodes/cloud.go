//go:build linux

package realnodes

import (
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"time"

	"k8s.io/client-go/util/cert"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// deletionTime is how long a VM goes on running after Compute has accepted its deletion.
const deletionTime = 2 * time.Second

// startCloud serves Compute over TLS, and the metadata servers. Compute accepts only the token that those give out.
func (c *Cluster) startCloud() {
	t := c.T
	t.Helper()
	token := rand.Text()

	c.Compute = gce.NewCompute()
	t.Cleanup(c.Compute.Close)
	c.Compute.SetDeletionTime(deletionTime)
	c.Compute.OnDelete(c.powerOff)
	c.Compute.OnCreate(c.powerOn)
	c.Compute.OnReplace(func(_, vm gce.VM) { c.powerOn(vm) })

	compute := c.server(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+token {
			http.Error(w, "The request has no valid token.", http.StatusUnauthorized)
			return
		}
		c.Compute.ServeHTTP(w, r)
	})
	certificate, key, err := cert.GenerateSelfSignedCertKey(bridgeAddress, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	compute.TLS = &tls.Config{Certificates: []tls.Certificate{testenv.Must(tls.X509KeyPair(certificate, key))(t)}}
	compute.EnableHTTP2 = true
	compute.StartTLS()
	c.computeURL, c.computeCertificate = compute.URL, certificate

	// As with Workload Identity, a pod gets a token and no notices, unless it uses its node's network.
	workloadIdentity := gce.NewMetadata()
	workloadIdentity.Hide(true)
	workloadIdentity.Set("instance/service-accounts/default/token", fmt.Sprintf(`{"access_token":%q,"expires_in":3600,"token_type":"Bearer"}`, token))
	metadata := c.server(func(w http.ResponseWriter, r *http.Request) {
		from, _, _ := net.SplitHostPort(r.RemoteAddr)
		if m := c.findMachine(func(m *Machine) bool { return m.spec.Address == from }); m != nil {
			m.Metadata.ServeHTTP(w, r)
			return
		}
		workloadIdentity.ServeHTTP(w, r)
	})
	metadata.Start()
	c.metadataHost = metadata.Listener.Addr().String()
}

// server returns a server on the bridge that is not started yet. It ends with the cluster's process.
func (c *Cluster) server(handler http.HandlerFunc) *httptest.Server {
	c.T.Helper()
	listener := testenv.Must(net.Listen("tcp", bridgeAddress+":0"))(c.T)
	return &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
}
