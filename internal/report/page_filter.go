package report

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"node-recycler/internal/fleet"
)

// The values of a filter's Only.
const (
	onlyRetiring = "retiring"
	onlyWarned   = "warned"
)

// filter is the part of the fleet, and of its history, that the URL asks for.
type filter struct {
	Search string
	// pod is the search in lower case, if it is a namespace/name.
	pod    string
	Node   string
	Pool   string
	ByPool bool // "" is a pool too
	Only   string
	// Reason selects the warnings of one reason. It is set only with onlyWarned.
	Reason fleet.Reason
	// These are the pages of the timeline, of the warnings, of the workloads and of the history, from 0.
	page, warningsPage, workloadsPage, historyPage int
}

var (
	namespacedName = regexp.MustCompile(`^[a-z0-9-]+/[a-z0-9.-]*$`)
	plainName      = regexp.MustCompile(`^[a-z0-9][a-z0-9.-]*$`)
)

func parseFilter(query url.Values) filter {
	page := func(name string) int {
		n, _ := strconv.Atoi(query.Get(name)) // anything but a number is the first page
		return max(n, 1) - 1
	}
	f := filter{
		Search: truncate(strings.TrimSpace(query.Get("q")), maxLabel), Node: query.Get("node"),
		Pool: query.Get("pool"), ByPool: query.Has("pool"),
		page: page("page"), warningsPage: page("warnings"), workloadsPage: page("workloads"), historyPage: page("history"),
	}
	f.pod = namespacedName.FindString(strings.ToLower(f.Search))
	if only := query.Get("only"); only == onlyRetiring || only == onlyWarned {
		f.Only = only
	}
	if f.Only == onlyWarned {
		f.Reason = fleet.Reason(truncate(query.Get("reason"), maxLabel))
	}
	return f
}

// Active reports whether anything is left out.
func (f filter) Active() bool { return f.Search != "" || f.Node != "" || f.ByPool || f.Only != "" }

// link is relative, so that the page works behind kubectl proxy.
func (f filter) link() string {
	query := url.Values{}
	set := func(name, value string, wanted bool) {
		if wanted {
			query.Set(name, value)
		}
	}
	set("q", f.Search, f.Search != "")
	set("node", f.Node, f.Node != "")
	set("pool", f.Pool, f.ByPool)
	set("only", f.Only, f.Only != "")
	set("reason", string(f.Reason), f.Reason != "")
	set("warnings", strconv.Itoa(f.warningsPage+1), f.warningsPage > 0)
	set("page", strconv.Itoa(f.page+1), f.page > 0)
	set("workloads", strconv.Itoa(f.workloadsPage+1), f.workloadsPage > 0)
	set("history", strconv.Itoa(f.historyPage+1), f.historyPage > 0)
	return "?" + query.Encode()
}

// covers reports whether a node is the filter's node, and is in the filter's pool.
func (f filter) covers(node, pool string) bool {
	return (f.Node == "" || node == f.Node) && (!f.ByPool || pool == f.Pool)
}

// pager says which part of a list is shown, and links to the parts before and after it.
type pager struct {
	First, Last, Total int // First counts from 1
	Previous, Next     string
}

// paginate returns the items of a page, or of the last page if there are fewer.
func paginate[T any](items []T, size, page int, link func(page int) string) ([]T, pager) {
	page = min(page, max(len(items)-1, 0)/size)
	p := pager{First: page*size + 1, Last: min((page+1)*size, len(items)), Total: len(items)}
	if page > 0 {
		p.Previous = link(page - 1)
	}
	if p.Last < p.Total {
		p.Next = link(page + 1)
	}
	return items[p.First-1 : p.Last], p
}

// namedLink is a name, and the page that shows only what has that name.
type namedLink struct{ Name, Link string }

func linkTo(node string) *namedLink {
	if node == "" {
		return nil
	}
	return &namedLink{truncate(node, maxLabel), filter{Node: node}.link()}
}
