package gce

import (
	"fmt"
	"hash/fnv"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"time"
)

// The keys that a Metadata starts with.
const (
	Preempted           = "instance/preempted"
	MaintenanceEvent    = "instance/maintenance-event"
	UpcomingMaintenance = "instance/upcoming-maintenance"
	OnHostMaintenance   = "instance/scheduling/on-host-maintenance"
)

// Metadata is one VM's metadata server. It is safe for concurrent use.
type Metadata struct {
	// Host is the value for GCE_METADATA_HOST.
	Host string

	server *httptest.Server

	mu            sync.Mutex
	changed       chan struct{} // closed, and made anew, at every change
	values        map[string]string
	statuses      map[string]int
	requests      map[string]int
	hidden        bool
	answersAtOnce bool
}

// NewMetadata starts the server of a VM that has no notice, and that stops for
// maintenance. Close it when done.
func NewMetadata() *Metadata {
	m := &Metadata{
		changed: make(chan struct{}), statuses: map[string]int{}, requests: map[string]int{},
		values: map[string]string{Preempted: "FALSE", MaintenanceEvent: "NONE", UpcomingMaintenance: "NONE", OnHostMaintenance: "TERMINATE"},
	}
	m.server = httptest.NewServer(m)
	m.Host = m.server.Listener.Addr().String()
	return m
}

// Close answers all polls and stops the server.
func (m *Metadata) Close() {
	m.AnswerAtOnce()
	m.server.Close()
}

func (m *Metadata) change(do func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	do()
	close(m.changed)
	m.changed = make(chan struct{})
}

// Set gives a key, any key, a value.
func (m *Metadata) Set(key, value string) { m.change(func() { m.values[key] = value }) }

// Unset removes a key.
func (m *Metadata) Unset(key string) { m.change(func() { delete(m.values, key) }) }

// Preempt announces the VM's preemption.
func (m *Metadata) Preempt() { m.Set(Preempted, "TRUE") }

// Announce sets the upcoming maintenance, or with the zero value cancels it.
func (m *Metadata) Announce(window Maintenance) {
	value := "NONE"
	if !window.Start.IsZero() {
		value = fmt.Sprintf(`{"maintenanceType":"SCHEDULED","canReschedule":"true","maintenanceStatus":"PENDING","windowStartTime":%q,"windowEndTime":%q}`,
			stamp(window.Start), stamp(window.End))
	}
	m.Set(UpcomingMaintenance, value)
}

// Fail sends the key's value with this status, until it is called with 0.
func (m *Metadata) Fail(key string, status int) { m.change(func() { m.statuses[key] = status }) }

// Hide hides the four keys above, as Workload Identity does from a pod.
func (m *Metadata) Hide(hidden bool) { m.change(func() { m.hidden = hidden }) }

// AnswerAtOnce makes the server ignore wait_for_change.
func (m *Metadata) AnswerAtOnce() { m.change(func() { m.answersAtOnce = true }) }

// Requests counts the requests for a key so far.
func (m *Metadata) Requests(key string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.requests[key]
}

type metadataAnswer struct {
	status      int
	value, etag string
	changed     <-chan struct{} // nil if it cannot be waited on
}

func (m *Metadata) lookUp(key string) metadataAnswer {
	m.mu.Lock()
	defer m.mu.Unlock()
	value, ok := m.values[key]
	canBeHidden := key == Preempted || key == MaintenanceEvent || key == UpcomingMaintenance || key == OnHostMaintenance
	switch {
	case m.statuses[key] != 0:
		return metadataAnswer{status: m.statuses[key], value: value}
	case !ok, m.hidden && canBeHidden:
		return metadataAnswer{status: http.StatusNotFound, value: "Not Found\n"}
	}
	hash := fnv.New64a()
	_, _ = io.WriteString(hash, value)
	a := metadataAnswer{status: http.StatusOK, value: value, etag: strconv.FormatUint(hash.Sum64(), 16)}
	if !m.answersAtOnce {
		a.changed = m.changed
	}
	return a
}

// ServeHTTP lets a test serve the same keys at another address.
func (m *Metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	if r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	key := strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/")
	m.mu.Lock()
	m.requests[key]++
	m.mu.Unlock()

	a := m.lookUp(key)
	if r.URL.Query().Get("wait_for_change") == "true" {
		a = m.await(r, key, a)
	}
	if a.etag != "" {
		w.Header().Set("ETag", a.etag)
	}
	w.WriteHeader(a.status)
	_, _ = io.WriteString(w, a.value)
}

// await holds a long poll until the key differs from what the client last saw.
func (m *Metadata) await(r *http.Request, key string, a metadataAnswer) metadataAnswer {
	last := r.URL.Query().Get("last_etag")
	if last == "" {
		last = a.etag
	}
	var timeout <-chan time.Time
	if seconds, err := strconv.Atoi(r.URL.Query().Get("timeout_sec")); err == nil {
		timeout = time.After(time.Duration(seconds) * time.Second)
	}
	for a.changed != nil && a.etag == last {
		select {
		case <-a.changed:
			a = m.lookUp(key)
		case <-timeout:
			return a
		case <-r.Context().Done():
			return a
		}
	}
	return a
}
