package gcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"cloud.google.com/go/auth"
	"cloud.google.com/go/auth/credentials"
	"cloud.google.com/go/auth/httptransport"
	compute "cloud.google.com/go/compute/apiv1"
	"google.golang.org/api/option"

	"node-recycler/internal/fleet"
)

// maxListResponse is well above a page of VMs that all have the most metadata that Google allows.
const maxListResponse = 64 << 20

// session holds the connections, the credentials and the SDK clients that all requests share.
type session struct {
	endpoint string
	// metadataHost is defaultMetadataHost, except in tests.
	metadataHost string
	network      *http.Transport
	// open creates the clients on its first call, and returns the same result after that.
	open atomic.Pointer[func() (*clients, error)]
}

// clients are the SDK's clients for one set of credentials.
type clients struct {
	credentials *auth.Credentials // nil for a plain http endpoint
	transport   http.RoundTripper

	instances      *compute.InstancesClient
	operations     *compute.ZoneOperationsClient
	zonalGroups    *compute.InstanceGroupManagersClient
	regionalGroups *compute.RegionInstanceGroupManagersClient
}

func newTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSHandshakeTimeout: 10 * time.Second,
		IdleConnTimeout:     90 * time.Second,
		MaxIdleConnsPerHost: 16,
		ForceAttemptHTTP2:   true,
		// Without pings, every request would time out on the same dead connection.
		HTTP2: &http.HTTP2Config{SendPingTimeout: 15 * time.Second},
	}
}

func (s *session) anonymous() bool { return strings.HasPrefix(s.endpoint, "http://") }

// reset makes the next request load the credentials again, so that a replaced key is used
// without a restart.
func (s *session) reset() {
	open := sync.OnceValues(s.newClients)
	s.open.Store(&open)
}

// connect returns the clients once they have a token. It fetches the token before the request,
// so that bad credentials can be told from a bad network.
func (s *session) connect(ctx context.Context) (*clients, error) {
	// The SDK ignores ctx while it looks for credentials, and while it waits for another
	// caller's token fetch. The goroutine lets this caller return when ctx ends.
	var api *clients
	done := make(chan error, 1)
	go func() {
		var err error
		api, err = (*s.open.Load())()
		if err == nil && api.credentials != nil {
			_, err = api.credentials.Token(ctx)
		}
		done <- err
	}()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	switch {
	case err == nil:
		return api, nil
	case s.anonymous(), errors.Is(ctx.Err(), context.Canceled):
		return nil, cmp.Or(ctx.Err(), err)
	}
	return nil, fmt.Errorf("%w: %s", fleet.ErrCredentials, oneLine(err.Error()))
}

// skipMetadataProbe tells the SDK that a pod has a metadata server at host. Otherwise the SDK probes
// for one only once, and a server that was not ready then is never used. A key file still comes first.
func skipMetadataProbe(host string) {
	if os.Getenv("KUBERNETES_SERVICE_HOST") != "" && os.Getenv(metadataHostVariable) == "" {
		_ = os.Setenv(metadataHostVariable, host) // it fails only for an invalid name
	}
}

func (s *session) newClients() (api *clients, err error) {
	api = &clients{}
	if !s.anonymous() {
		skipMetadataProbe(s.metadataHost)
		api.credentials, err = credentials.DetectDefault(&credentials.DetectOptions{
			Scopes: compute.DefaultAuthScopes(),
			Client: &http.Client{Transport: s.network, Timeout: requestTimeout},
		})
		if err != nil {
			return nil, err
		}
	}
	client, err := httptransport.NewClient(&httptransport.Options{
		Credentials: api.credentials, DisableAuthentication: s.anonymous(), BaseRoundTripper: s.network, DisableTelemetry: true,
		// Google compresses responses only for a user agent that contains "gzip".
		Headers: http.Header{"User-Agent": {"node-recycler (gzip)"}},
	})
	if err != nil {
		return nil, err
	}
	api.transport = client.Transport

	ctx, opts := context.Background(), s.clientOptions(api.transport)
	var errs [4]error
	api.instances, errs[0] = compute.NewInstancesRESTClient(ctx, opts...)
	api.operations, errs[1] = compute.NewZoneOperationsRESTClient(ctx, opts...)
	api.zonalGroups, errs[2] = compute.NewInstanceGroupManagersRESTClient(ctx, opts...)
	api.regionalGroups, errs[3] = compute.NewRegionInstanceGroupManagersRESTClient(ctx, opts...)
	return api, errors.Join(errs[:]...)
}

func (s *session) clientOptions(transport http.RoundTripper) []option.ClientOption {
	return []option.ClientOption{
		option.WithEndpoint(s.endpoint),
		option.WithHTTPClient(&http.Client{Transport: transport, CheckRedirect: refuseRedirect}),
	}
}

// listTransport sends requests with its own context, because the SDK sends list requests
// without one. It also limits the size of a response.
type listTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (t listTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := t.next.RoundTrip(req.WithContext(t.ctx))
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxListResponse)
	}
	return resp, err
}

// refuseRedirect prevents tokens and deletions from being sent to another address.
func refuseRedirect(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
