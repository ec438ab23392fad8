package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"time"

	"node-recycler/internal/fleet"
)

const (
	// shutdownTimeout is how long requests or webhook messages may delay an exit.
	shutdownTimeout = 2 * time.Second

	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; " +
		"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// ServerOptions say what to serve, and where.
type ServerOptions struct {
	Address     string
	MetricsPath string // "" for /metrics
	Metrics     *Metrics
	Health      *Health // nil for always healthy
	// Page adds the status page and /api/v1/plan. An agent has none.
	Page *PageOptions
	// Public serves the page, and the errors in the probes' answers, to requests from outside the pod too.
	Public bool
}

// rememberPlanEvery limits how often the readiness probe has a plan made, because that looks at every node.
const rememberPlanEvery = time.Minute

// Server serves health, metrics and the status page. No route changes anything.
type Server struct {
	listener net.Listener
	routes   map[string]http.HandlerFunc
}

// Listen opens the port at once, so that a port that is in use makes the start fail.
func Listen(o ServerOptions) (*Server, error) {
	listener, err := net.Listen("tcp", o.Address)
	if err != nil {
		return nil, fmt.Errorf("cannot serve on %q; choose another METRICS_LISTEN_ADDRESS: %w", o.Address, err)
	}
	return &Server{listener, newRoutes(o)}, nil
}

func newRoutes(o ServerOptions) map[string]http.HandlerFunc {
	health := cmp.Or(o.Health, NewHealth())
	mayRead := func(r *http.Request) bool { return o.Public || fromOwnPod(r) }
	routes := map[string]http.HandlerFunc{}
	readiness := health.readiness
	if o.Page != nil {
		p := newPage(*o.Page, health)
		p.addRoutes(routes)
		for path, handler := range routes {
			routes[path] = guard(handler, mayRead, refuse)
		}
		// People often open the page only after an outage has begun. The readiness probe comes every
		// few seconds, so the page remembers a plan then, and has a recent one to show to them.
		readiness = func() []part {
			if last := p.last.Load(); last == nil || time.Since(last.Now) >= rememberPlanEvery {
				p.currentOrLast()
			}
			return health.readiness()
		}
	}
	if o.Page != nil && o.Page.DryRun != nil {
		routes[fleet.DryRunPath] = guard(o.Page.serveDryRun, fromOwnPod, http.NotFound)
	}

	live := probe(func() []part { return []part{health.liveness()} }, mayRead)
	routes["/healthz"] = live
	routes["/liveness"] = live // estafette's name for it
	routes["/readyz"] = probe(readiness, mayRead)
	routes[cmp.Or(o.MetricsPath, "/metrics")] = o.Metrics.ServeHTTP
	return routes
}

func (o *PageOptions) serveDryRun(w http.ResponseWriter, _ *http.Request) {
	_ = json.NewEncoder(w).Encode(o.DryRun()) // fails only if the client has disconnected
}

// Addr is where the server listens, with the port that it was given.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close frees the port of a server on which Serve will not be called.
func (s *Server) Close() error { return s.listener.Close() }

// Serve answers requests until ctx ends, waits briefly for those in progress, and returns nil.
func (s *Server) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:           http.HandlerFunc(s.route),
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       10 * time.Second,
		WriteTimeout:      30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
	}
	ended := make(chan error, 1)
	go func() { ended <- server.Serve(s.listener) }()
	select {
	case err := <-ended:
		return fmt.Errorf("serve on %s: %w", s.Addr(), err)
	case <-ctx.Done():
	}

	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
	defer cancel()
	if server.Shutdown(grace) != nil {
		_ = server.Close()
	}
	<-ended
	return nil
}

func (s *Server) route(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentSecurityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("Cache-Control", "no-store")

	handler := s.routes[r.URL.Path]
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "this server is read-only", http.StatusMethodNotAllowed)
	case handler == nil:
		http.NotFound(w, r)
	default:
		handler(w, r)
	}
}
