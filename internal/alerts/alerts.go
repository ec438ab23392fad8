// Package alerts owns asking Alertmanager or Prometheus which alerts fire, and the matchers of
// HOLD_ALERTS. It must not decide anything about a node. It must not put a URL, a header or
// any text of a server, except the names of alerts, into an answer.
package alerts

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/prometheus/common/model"

	"node-recycler/internal/fleet"
)

const (
	timeout = 10 * time.Second
	// maxReply is enough for several thousand alerts.
	maxReply = 8 << 20

	// The names are stored in the ledger, and shown on one line.
	maxNames      = 5
	maxNameLength = 80

	// ownPrefix begins the names of the chart's own alerts. A hold makes some of them fire, so they never hold.
	ownPrefix = "NodeRecycler"
)

// Server is a kind of server that knows which alerts fire.
type Server string

// The kinds of server. Thanos, Mimir and Google's rule evaluator have the API of Prometheus.
const (
	Alertmanager Server = "Alertmanager"
	Prometheus   Server = "Prometheus"
)

// Setting returns the name of the setting that has the server's URL.
func (s Server) Setting() string { return strings.ToUpper(string(s)) + "_URL" }

// Options say whom to ask, and which alerts hold. URL and Headers may have secrets.
type Options struct {
	Server Server
	// URL is the part before /api/, with no slash at its end.
	URL     string
	Headers map[string]string
	// Hold has each value of HOLD_ALERTS once, and not "none". It is empty if there is no URL.
	Hold []Matchers
}

// Client asks one server. It is safe for concurrent use.
type Client struct {
	options Options
	http    *http.Client
}

// New returns a client, or nil if no alert would hold. It contacts nothing.
func New(o Options) *Client {
	if len(o.Hold) == 0 {
		return nil
	}
	return &Client{options: o, http: &http.Client{
		// Each call has a new connection, so that it cannot wait on one to a pod that has gone.
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true},
		Timeout:   timeout,
		// A redirect could send our headers to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Read asks the server once. After a partial answer, the result has both a failure and the alerts that are known.
func (c *Client) Read(ctx context.Context) fleet.Alerts {
	server := c.options.Server
	reply, err := c.fetch(ctx)
	if err != nil {
		return fleet.Alerts{Failure: err.Error()}
	}
	names := make([]map[string]bool, len(c.options.Hold))
	for i := range names {
		names[i] = map[string]bool{}
	}
	partial, err := server.readReply(reply, func(alertLabels map[string]string) {
		name := alertLabels[model.AlertNameLabel]
		for i, matchers := range c.options.Hold {
			if !strings.HasPrefix(name, ownPrefix) && matchers.match(alertLabels) {
				names[i][displayName(name)] = true
			}
		}
	})
	if err != nil {
		return fleet.Alerts{Failure: server.wrongReply().Error()}
	}
	answer := fleet.Alerts{Firing: map[string][]string{}}
	for i, matchers := range c.options.Hold {
		if len(names[i]) > 0 {
			answer.Firing[matchers.String()] = firstNames(names[i])
		}
	}
	if partial {
		answer.Failure = partialAnswer
	}
	return answer
}

// fetch returns the body of the reply. Its errors are fit for fleet.Alerts.Failure.
func (c *Client) fetch(ctx context.Context) ([]byte, error) {
	server := c.options.Server
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.options.URL+c.path(), nil)
	if err != nil {
		return nil, server.noAnswer(err)
	}
	request.Header = http.Header{"Accept": {"application/json"}, "User-Agent": {"node-recycler"}}
	for name, value := range c.options.Headers {
		request.Header.Set(name, value)
	}
	request.Host = cmp.Or(request.Header.Get("Host"), request.Host)
	response, err := c.http.Do(request)
	if err != nil {
		return nil, server.noAnswer(err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, server.badStatus(response.StatusCode)
	}
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	if err != nil {
		return nil, server.noAnswer(err)
	}
	if len(reply) > maxReply {
		return nil, server.tooLarge()
	}
	return reply, nil
}

// path returns what follows the URL of the server.
func (c *Client) path() string {
	if c.options.Server == Prometheus {
		// Google's rule evaluator serves this too, and needs no credentials for it. A query for the series ALERTS would.
		return "/api/v1/alerts"
	}
	// The query only makes the reply smaller. Every alert in the reply is checked again.
	query := url.Values{"silenced": {"false"}, "inhibited": {"false"}}
	for _, m := range shared(c.options.Hold) {
		if model.LegacyValidation.IsValidLabelName(m.Name) { // Alertmanager before 0.27 refuses other names
			query.Add("filter", m.String())
		}
	}
	return "/api/v2/alerts?" + query.Encode()
}

// displayName returns an alert's name, cut short and without the characters that a terminal would act on.
func displayName(name string) string {
	printable := []rune(strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return -1
	}, name))
	if len(printable) > maxNameLength {
		return string(printable[:maxNameLength]) + "..."
	}
	return cmp.Or(strings.TrimSpace(string(printable)), "(no name)")
}

// firstNames sorts the names. If there are too many, its last item says how many are left out.
func firstNames(names map[string]bool) []string {
	sorted := slices.Sorted(maps.Keys(names))
	if len(sorted) <= maxNames {
		return sorted
	}
	return append(slices.Clone(sorted[:maxNames]), fmt.Sprintf("and %d more", len(sorted)-maxNames))
}
