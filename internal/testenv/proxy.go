package testenv

import (
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"node-recycler/internal/testenv/assert"
)

// Interceptor answers a request itself, or has server answer it.
type Interceptor func(w http.ResponseWriter, r *http.Request, server http.Handler)

// Proxy forwards one client's requests to the API server, and can delay or fail them.
type Proxy struct {
	Kubeconfig string

	listener    *httptest.Server
	interceptor atomic.Pointer[Interceptor]
}

// Proxy returns a Proxy whose Kubeconfig has the credentials of the given one.
func (c *Cluster) Proxy(t testing.TB, kubeconfig string) *Proxy {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	server := httputil.NewSingleHostReverseProxy(Must(url.Parse(c.URL))(t))
	server.Transport = Must(rest.TransportFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}}))(t)
	server.FlushInterval, server.ErrorLog = -1, quiet

	p := &Proxy{Kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	p.Intercept(nil)
	p.listener = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*p.interceptor.Load())(w, r, server)
	}))
	p.listener.EnableHTTP2, p.listener.Config.ErrorLog = true, quiet
	p.listener.StartTLS()
	t.Cleanup(func() {
		p.Cut()
		p.listener.Close()
	})

	config := Must(clientcmd.LoadFromFile(kubeconfig))(t)
	for _, cluster := range config.Clusters {
		cluster.Server = p.listener.URL
		cluster.CertificateAuthorityData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.listener.Certificate().Raw})
	}
	assert.NoError(t, clientcmd.WriteToFile(*config, p.Kubeconfig))
	return p
}

// Intercept passes each new request to i. With nil, all go straight through.
func (p *Proxy) Intercept(i Interceptor) {
	if i == nil {
		i = func(w http.ResponseWriter, r *http.Request, server http.Handler) { server.ServeHTTP(w, r) }
	}
	p.interceptor.Store(&i)
}

// Delay adds this much time to each request. It replaces any Interceptor.
func (p *Proxy) Delay(d time.Duration) {
	p.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		time.Sleep(d)
		server.ServeHTTP(w, r)
	})
}

// Cut breaks all connections and drops all requests, until the next Intercept.
func (p *Proxy) Cut() {
	p.Intercept(func(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) })
	p.listener.CloseClientConnections()
}

// Hold keeps the requests that match from reaching the API server, until release
// is called or the client gives up. held counts them. It replaces any Interceptor.
func (p *Proxy) Hold(match func(*http.Request) bool) (held func() int, release func()) {
	var count atomic.Int32
	released := make(chan struct{})
	p.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if match(r) {
			count.Add(1)
			select {
			case <-released:
			case <-r.Context().Done():
				return
			}
		}
		server.ServeHTTP(w, r)
	})
	return func() int { return int(count.Load()) }, func() { close(released) }
}
