package testenv

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"path"
	"slices"
	"testing"
	"time"
)

const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- {level: None, users: [admin, "system:apiserver"]}
- {level: Metadata}
`

// Request is one request, as the API server saw it.
type Request struct {
	Time      time.Time
	User      string // "system:serviceaccount:NAMESPACE:NAME"
	Verb      string // as in RBAC
	Resource  string // with its subresource: "pods/eviction"
	Namespace string
	Name      string
	Code      int // 0 until the server has logged its answer
}

// Writes reports whether the request asks for a change. An access review is not a change.
func (r Request) Writes() bool {
	return !slices.Contains([]string{"get", "list", "watch"}, r.Verb) && r.Resource != "selfsubjectaccessreviews"
}

// Requests returns the requests since the last Reset of everyone but the admin,
// in order. Any that has been answered is among them. It needs Options.Audit.
func (c *Cluster) Requests(t testing.TB) []Request {
	t.Helper()
	if !c.options.Audit {
		t.Fatal("Requests needs Options.Audit")
	}
	log := Must(os.ReadFile(c.path("audit.log")))(t)
	log = log[c.auditOffset:]

	var requests []Request
	index := map[string]int{}
	for line := range bytes.Lines(log) {
		var e struct {
			AuditID, Stage, Verb     string
			RequestReceivedTimestamp time.Time
			User                     struct{ Username string }
			ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
			ResponseStatus           struct{ Code int }
		}
		if json.Unmarshal(line, &e) != nil {
			continue // half written
		}
		if e.Stage == "RequestReceived" {
			index[e.AuditID] = len(requests)
			requests = append(requests, Request{})
		}
		if i, ok := index[e.AuditID]; ok {
			o := e.ObjectRef
			requests[i] = Request{
				Time: e.RequestReceivedTimestamp, User: e.User.Username, Verb: e.Verb,
				Resource: path.Join(o.Resource, o.Subresource), Namespace: o.Namespace, Name: o.Name, Code: e.ResponseStatus.Code,
			}
		}
	}
	return requests
}

// WantNoneForbidden checks that the API server has forbidden none of the writes among these requests.
func WantNoneForbidden(t testing.TB, requests []Request) {
	t.Helper()
	for _, q := range requests {
		if q.Writes() && q.Code == http.StatusForbidden {
			t.Errorf("%s may not %s %s %s", q.User, q.Verb, q.Resource, q.Name)
		}
	}
}
