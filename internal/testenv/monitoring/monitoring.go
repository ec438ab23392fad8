// Package monitoring runs a real Prometheus and a real Alertmanager on loopback. It knows nothing of node-recycler.
package monitoring

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

// Server is a running server. It is killed when the test ends.
type Server struct {
	*testenv.Process
	URL string

	t testing.TB
}

func start(t testing.TB, program string, args ...string) Server {
	t.Helper()
	testenv.Need(t, program)
	process, url, err := testenv.Serve(func(port string) *exec.Cmd {
		return testenv.Command(nil, program, append(args, "--web.listen-address=127.0.0.1:"+port)...)
	})
	assert.NoError(t, err)
	t.Cleanup(process.Kill)
	s := Server{Process: process, URL: url, t: t}
	testenv.Eventually(t, program+" to be ready", func() bool {
		status, _ := s.request(http.MethodGet, "/-/ready", nil)
		return status == http.StatusOK
	})
	return s
}

func (s Server) request(method, path string, body []byte) (status int, reply string) {
	s.t.Helper()
	request := testenv.Must(http.NewRequestWithContext(s.t.Context(), method, s.URL+path, bytes.NewReader(body)))(s.t)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	assert.NoError(s.t, err)
	defer func() { _ = response.Body.Close() }()
	return response.StatusCode, string(testenv.Must(io.ReadAll(response.Body))(s.t))
}

func (s Server) mustRequest(method, path string, body []byte) string {
	s.t.Helper()
	status, reply := s.request(method, path, body)
	if status != http.StatusOK {
		s.t.Fatalf("%s %s: %d %s", method, path, status, reply)
	}
	return reply
}

// Get returns the body of a reply.
func (s Server) Get(path string) string {
	s.t.Helper()
	return s.mustRequest(http.MethodGet, path, nil)
}

// Prometheus scrapes nothing, and evaluates its rules ten times a second.
type Prometheus struct {
	Server
	rulesFile string
}

// StartPrometheus starts Prometheus with no rules.
func StartPrometheus(t testing.TB) Prometheus {
	t.Helper()
	rules := testenv.WriteFile(t, "rules.yaml", "groups: []")
	config := testenv.WriteFile(t, "prometheus.yaml", "global: {evaluation_interval: 100ms}\nrule_files: ["+rules+"]")
	return Prometheus{start(t, "prometheus", "--config.file="+config, "--storage.tsdb.path="+t.TempDir(), "--web.enable-lifecycle"), rules}
}

// SetRules replaces the rules with a list in YAML's flow style.
func (p Prometheus) SetRules(rules string) {
	p.t.Helper()
	assert.NoError(p.t, os.WriteFile(p.rulesFile, []byte("groups: [{name: test, rules: "+rules+"}]"), 0o600))
	p.mustRequest(http.MethodPost, "/-/reload", nil)
}

// Alertmanager sends no notifications and has no peers.
type Alertmanager struct{ Server }

// StartAlertmanager starts Alertmanager. An alert with the label inhibits="true" inhibits those with inhibited="true".
func StartAlertmanager(t testing.TB) Alertmanager {
	t.Helper()
	config := testenv.WriteFile(t, "alertmanager.yaml", `
route: {receiver: nobody}
receivers: [{name: nobody}]
inhibit_rules: [{source_matchers: [inhibits="true"], target_matchers: [inhibited="true"]}]
`)
	return Alertmanager{start(t, "prometheus-alertmanager", "--config.file="+config, "--storage.path="+t.TempDir(), "--cluster.listen-address=")}
}

// Labels are the labels of an alert.
type Labels map[string]string

// Fire makes an alert fire for an hour.
func (a Alertmanager) Fire(labels Labels) {
	a.t.Helper()
	a.send(labels, time.Now().Add(time.Hour))
}

// Resolve ends an alert that fires.
func (a Alertmanager) Resolve(labels Labels) {
	a.t.Helper()
	a.send(labels, time.Now().Add(-time.Second))
}

func (a Alertmanager) send(labels Labels, ends time.Time) {
	a.t.Helper()
	type alert struct {
		Labels   Labels    `json:"labels"`
		StartsAt time.Time `json:"startsAt"`
		EndsAt   time.Time `json:"endsAt"`
	}
	body := testenv.Must(json.Marshal([]alert{{labels, time.Now().Add(-time.Minute), ends}}))(a.t)
	a.mustRequest(http.MethodPost, "/api/v2/alerts", body)
}

// Silence silences the alerts of one name for an hour.
func (a Alertmanager) Silence(name string) {
	a.t.Helper()
	const format = `{"matchers": [{"name": "alertname", "value": %q, "isRegex": false}], "startsAt": %q, "endsAt": %q, "createdBy": "test", "comment": "test"}`
	now := time.Now()
	a.mustRequest(http.MethodPost, "/api/v2/silences", fmt.Appendf(nil, format, name, now.Format(time.RFC3339), now.Add(time.Hour).Format(time.RFC3339)))
}
