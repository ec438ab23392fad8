package alerts

import (
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

const critical = `severity="critical"`

func newClient(t *testing.T, server Server, address string, hold ...string) *Client {
	t.Helper()
	o := Options{Server: server, URL: address, Headers: map[string]string{"X-Token": "s3cret"}}
	for _, text := range hold {
		o.Hold = append(o.Hold, testenv.Must(ParseMatchers(text))(t))
	}
	return New(o)
}

// serve returns the URL of a server, with a password in it.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "//", "//me:s3cret@", 1)
}

func reply(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func wantFailure(t *testing.T, c *Client, parts ...string) {
	t.Helper()
	failure := c.Read(t.Context()).Failure
	assert.Contains(t, failure, parts...)
	if strings.Contains(failure, "s3cret") || strings.Contains(failure, "127.0.0.1") {
		t.Errorf("a secret or an address is in %q", failure)
	}
}

func TestAReplyOfTheWrongShapeIsAFailure(t *testing.T) {
	const (
		fromAlertmanager = `[{"labels": {"alertname": "s3cret"}, "status": {"state": "active"}}]`
		fromPrometheus   = `{"status": "success", "data": {"alerts": []}}`
	)
	both := []string{
		"", "null", "{}", "<html>Sign in, s3cret</html>", "template_files: {}\nalertmanager_config: s3cret",
		`{"status": "error", "error": "s3cret"}`, `{"status": "success", "data": []}`, `{"status": "success", "data": {"groups": []}}`,
	}
	for server, bodies := range map[Server][]string{
		Alertmanager: {fromPrometheus, "[null]", `[{"labels": {"a": "b"}}]`, `[{"labels": "s3cret"}]`, "[", "[] s3cret", strings.TrimSuffix(fromAlertmanager, "]")},
		Prometheus: {
			fromAlertmanager, "[]", `{"data": {"alerts": []}}`, `{"status": "success", "data": {"alerts": {}}}`,
			`{"status": "success", "data": {"alerts": [{"state": "firing"}]}}`,
			`{"status": "success", "data": {"alerts": [{"labels": {"a": "b"}, "state": "s3cret"}]}}`,
		},
	} {
		for _, body := range append(bodies, both...) {
			t.Run(string(server)+" "+body, func(t *testing.T) {
				wantFailure(t, newClient(t, server, serve(t, reply(http.StatusOK, body)), critical), "not a list of alerts", server.Setting())
			})
		}
	}
}

func TestEachFailureSaysItsFix(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"answered 401 Unauthorized; check the credentials in ALERTS_HEADERS": reply(http.StatusUnauthorized, "s3cret"),
		"(/alertmanager for Mimir)":                     reply(http.StatusNotFound, "s3cret"),
		"answered 503 Service Unavailable; see its log": reply(http.StatusServiceUnavailable, "[]"),
		"the connection to Alertmanager failed":         func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"larger than the limit of 8 MiB": func(w http.ResponseWriter, r *http.Request) {
			for r.Context().Err() == nil {
				_, _ = w.Write(make([]byte, 1<<20))
			}
		},
	} {
		wantFailure(t, newClient(t, Alertmanager, serve(t, handler), critical), want)
	}

	plain := serve(t, reply(http.StatusOK, "[]"))
	wantFailure(t, newClient(t, Alertmanager, strings.Replace(plain, "http:", "https:", 1), critical), "write http:// in ALERTMANAGER_URL")

	untrusted := httptest.NewUnstartedServer(reply(http.StatusOK, "[]"))
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	wantFailure(t, newClient(t, Alertmanager, untrusted.URL, critical), "SSL_CERT_FILE")

	assert.Contains(t, Prometheus.noAnswer(&url.Error{Err: &net.DNSError{}}).Error(), "the host name in PROMETHEUS_URL could not be resolved")
}

func TestTheTimeoutCoversTheWholeReply(t *testing.T) {
	for _, sendsHeaders := range []bool{false, true} {
		c := newClient(t, Alertmanager, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if sendsHeaders {
				_ = http.NewResponseController(w).Flush()
			}
			<-r.Context().Done()
		}), critical)
		assert.Equal(t, "timeout", c.http.Timeout, 10*time.Second)
		c.http.Timeout = 200 * time.Millisecond
		wantFailure(t, c, "did not answer within 10s", "NetworkPolicy")
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	var followed atomic.Bool
	other := serve(t, func(http.ResponseWriter, *http.Request) { followed.Store(true) })
	wantFailure(t, newClient(t, Prometheus, serve(t, http.RedirectHandler(other, http.StatusFound).ServeHTTP), critical), "redirects are not followed")
	assert.Equal(t, "the other server got a request", followed.Load(), false)
}

func TestTheRequestHasThePrefixTheCredentialsAndTheSharedMatchers(t *testing.T) {
	requests := make(chan *http.Request, 1)
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) { requests <- r })
	c := newClient(t, Alertmanager, address+"/alertmanager", critical+`, team="a", "k8s.name"="b"`, critical+`, "k8s.name"="b"`)
	c.options.Headers["host"] = "mimir.example"
	c.Read(t.Context())
	r := <-requests
	_, password, _ := r.BasicAuth()
	assert.Equal(t, "request", []string{r.Host, r.URL.Path, password, r.Header.Get("X-Token")}, []string{"mimir.example", "/alertmanager/api/v2/alerts", "s3cret", "s3cret"})
	assert.Equal(t, "query", r.URL.Query(), url.Values{"silenced": {"false"}, "inhibited": {"false"}, "filter": {critical}})
}

func TestThanosMayAnswerWithNullOrWithWarnings(t *testing.T) {
	read := func(body string) fleet.Alerts {
		return newClient(t, Prometheus, serve(t, reply(http.StatusOK, body)), critical).Read(t.Context())
	}
	assert.Equal(t, "no alerts", read(`{"status": "success", "data": {"alerts": null}}`), fleet.Alerts{})
	assert.Equal(t, "no alerts, and a warning", read(`{"status": "success", "data": {"alerts": null}, "warnings": ["s3cret"]}`), fleet.Alerts{Failure: partialAnswer})
	assert.Equal(t, "an alert, and a warning",
		read(`{"status": "success", "data": {"alerts": [{"labels": {"alertname": "A", "severity": "critical"}, "state": "firing"}]}, "warnings": ["s3cret"]}`),
		fleet.Alerts{Firing: map[string][]string{critical: {"A"}}, Failure: partialAnswer})
}

func TestASuppressedAlertDoesNotHoldIfTheQueryWasIgnored(t *testing.T) {
	const body = `[
		{"labels": {"alertname": "Silenced", "severity": "critical"}, "status": {"state": "suppressed", "silencedBy": ["1"]}},
		{"labels": {"alertname": "Inhibited", "severity": "critical"}, "status": {"state": "suppressed", "inhibitedBy": ["1"]}},
		{"labels": {"alertname": "MutedAtNight", "severity": "critical"}, "status": {"state": "suppressed", "mutedBy": ["nights"]}}]`
	answer := newClient(t, Alertmanager, serve(t, reply(http.StatusOK, body)), critical).Read(t.Context())
	assert.Equal(t, "answer", answer, fleet.Alerts{Firing: map[string][]string{critical: {"MutedAtNight"}}})
}

func TestNamesAreFewShortAndPrintable(t *testing.T) {
	var list []string
	for _, name := range []string{"Z", "Y", "X", "D", "D", `B\u001b[2J\n\u202e`, "A" + strings.Repeat("é", 5000), "", "C"} {
		list = append(list, fmt.Sprintf(`{"labels": {"alertname": "%s", "severity": "critical"}, "status": {}}`, name))
	}
	answer := newClient(t, Alertmanager, serve(t, reply(http.StatusOK, "["+strings.Join(list, ",")+"]")), critical).Read(t.Context())
	assert.Equal(t, "names", answer.Firing[critical], []string{"(no name)", "A" + strings.Repeat("é", 79) + "...", "B[2J", "C", "D", "and 3 more"})
}
