package report

import (
	"cmp"
	"context"
	"embed"
	"html/template"
	"net/http"
	"sync/atomic"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
)

//go:embed page
var pageFiles embed.FS

// PageOptions configure the status page.
type PageOptions struct {
	// Latest returns the current plan, or nil while there is none. The page uses the plan's Now as
	// the current time.
	Latest func() *plan.Result
	// History returns the past retirements, given the ledger's. If it is nil, only those are shown.
	History func(ctx context.Context, recent []fleet.Outcome) history.History
	// Workloads returns the last survey of the workloads without waiting, or nil if there is none yet. It may be nil.
	Workloads func() *Workloads
	// DryRun is set in a dry run.
	DryRun  func() *fleet.DryRun
	Refresh time.Duration // 0 for every 5 s
	Banner  string        // shown at the top, for example in a dry run
	Version string
}

type page struct {
	PageOptions
	health   *Health
	template *template.Template
	last     atomic.Pointer[plan.Result] // the last plan that was known to be current
}

func newPage(o PageOptions, health *Health) *page {
	o.Refresh = cmp.Or(o.Refresh, 5*time.Second)
	t := template.New("page.html").Funcs(template.FuncMap{"number": number, "parts": textParts})
	return &page{PageOptions: o, health: health, template: template.Must(t.ParseFS(pageFiles, "page/*.html"))}
}

func (p *page) addRoutes(routes map[string]http.HandlerFunc) {
	routes["/"] = p.serveHTML
	routes["/api/v1/plan"] = p.serveJSON
	// Set the types here, because detecting them would load the system's MIME tables.
	for name, contentType := range map[string]string{
		"page.css": "text/css; charset=utf-8", "page.js": "text/javascript; charset=utf-8", "icon.svg": "image/svg+xml",
	} {
		routes["/assets/"+name] = func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", contentType)
			http.ServeFileFS(w, r, pageFiles, "page/"+name)
		}
	}
}

func (p *page) serveJSON(w http.ResponseWriter, _ *http.Request) {
	r := p.Latest()
	if r == nil {
		w.Header().Set("Retry-After", "1")
		http.Error(w, "there is no plan yet; /readyz says what it waits for", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = WritePlanJSON(w, r) // fails only if the client has disconnected
}

func (p *page) serveHTML(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if err := p.template.Execute(w, p.view(parseFilter(r.URL.Query()))); err != nil {
		// Close the connection, so that the browser does not treat half a page as complete.
		panic(http.ErrAbortHandler)
	}
}
