package report

import (
	"net/url"
	"slices"
	"strconv"
	"strings"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// The values of a filter's Only.
const (
	onlyRetiring = "retiring"
	onlyWarned   = "warned"
)

// filter is the part of the fleet that the URL asks for.
type filter struct {
	Search string
	Pool   string
	ByPool bool // "" is a pool too
	Only   string
	page   int // from 0
}

func parseFilter(query url.Values) filter {
	f := filter{Search: truncate(strings.TrimSpace(query.Get("q")), maxLabel), Pool: query.Get("pool"), ByPool: query.Has("pool")}
	if only := query.Get("only"); only == onlyRetiring || only == onlyWarned {
		f.Only = only
	}
	if n, err := strconv.Atoi(query.Get("page")); err == nil && n > 1 {
		f.page = n - 1
	}
	return f
}

// Active reports whether anything is left out.
func (f filter) Active() bool { return f.Search != "" || f.ByPool || f.Only != "" }

// link is relative, so that the page works behind kubectl proxy.
func (f filter) link() string {
	query := url.Values{}
	if f.Search != "" {
		query.Set("q", f.Search)
	}
	if f.ByPool {
		query.Set("pool", f.Pool)
	}
	if f.Only != "" {
		query.Set("only", f.Only)
	}
	if f.page > 0 {
		query.Set("page", strconv.Itoa(f.page+1))
	}
	return "?" + query.Encode()
}

func (f filter) matches(node, pool string) bool {
	if f.ByPool && pool != f.Pool {
		return false
	}
	search := strings.ToLower(f.Search)
	return strings.Contains(strings.ToLower(node), search) || strings.Contains(strings.ToLower(pool), search)
}

func (f filter) entries(r *plan.Result) []*plan.Entry {
	warned := map[string]bool{}
	if f.Only == onlyWarned {
		for _, w := range r.Warnings {
			warned[nameOf(w.Node)] = true
		}
	}
	return slices.DeleteFunc(entriesOf(r), func(e *plan.Entry) bool {
		n := e.Node
		return f.Only == onlyRetiring && !n.Retiring() || f.Only == onlyWarned && !warned[n.Name] || !f.matches(n.Name, n.Pool)
	})
}

// nodeLink is a node's name, and the page that shows that node alone.
type nodeLink struct{ Name, Link string }

func linkTo(n *fleet.Node) *nodeLink {
	if n == nil {
		return nil
	}
	return &nodeLink{truncate(n.Name, maxLabel), filter{Search: n.Name}.link()}
}
