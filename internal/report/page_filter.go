package report

import (
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"node-recycler/internal/fleet"
	"node-recycler/internal/history"
	"node-recycler/internal/plan"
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
	// These are the pages of the timeline, of the workloads and of the history, from 0.
	page, workloadsPage, historyPage int
}

var namespacedName = regexp.MustCompile(`^[a-z0-9-]+/[a-z0-9.-]*$`)

func parseFilter(query url.Values) filter {
	page := func(name string) int {
		n, _ := strconv.Atoi(query.Get(name)) // anything but a number is the first page
		return max(n, 1) - 1
	}
	f := filter{
		Search: truncate(strings.TrimSpace(query.Get("q")), maxLabel), Node: query.Get("node"),
		Pool: query.Get("pool"), ByPool: query.Has("pool"), page: page("page"), workloadsPage: page("workloads"), historyPage: page("history"),
	}
	f.pod = namespacedName.FindString(strings.ToLower(f.Search))
	if only := query.Get("only"); only == onlyRetiring || only == onlyWarned {
		f.Only = only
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
	set("page", strconv.Itoa(f.page+1), f.page > 0)
	set("workloads", strconv.Itoa(f.workloadsPage+1), f.workloadsPage > 0)
	set("history", strconv.Itoa(f.historyPage+1), f.historyPage > 0)
	return "?" + query.Encode()
}

// covers reports whether a node is the filter's node, and is in the filter's pool.
func (f filter) covers(node, pool string) bool {
	return (f.Node == "" || node == f.Node) && (!f.ByPool || pool == f.Pool)
}

// finds reports whether any of the texts contains the search, whatever the case. A search for
// a namespace/name finds only that pod or workload, and not those whose names start with it.
func (f filter) finds(texts ...string) bool {
	if f.pod != "" {
		return slices.ContainsFunc(texts, func(text string) bool { return history.NamesPod(f.pod, text) })
	}
	search := strings.ToLower(f.Search)
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(strings.ToLower(text), search) })
}

// findsKind searches the names of a kind. It leaves out Kind.Why, because its ordinary
// words, such as "operator" and "cloud", are also parts of the names of pods.
func (f filter) findsKind(k fleet.Kind) bool {
	return f.finds(string(k), kindTitle(k)) || k == fleet.SpotITN && f.finds("preempted", "preemption")
}

func (f filter) findsEntry(e *plan.Entry) bool {
	if f.finds(e.Node.Name, e.Node.Pool) || f.findsKind(e.Kind) {
		return true
	}
	ret := e.Node.State.Retirement
	return ret != nil && (f.finds(ret.Pods...) || slices.ContainsFunc(ret.Blocked, func(b fleet.Block) bool { return f.finds(b.Pod, b.By) }))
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
		return f.Only == onlyRetiring && !n.Retiring() || f.Only == onlyWarned && !warned[n.Name] || !f.covers(n.Name, n.Pool) || !f.findsEntry(e)
	})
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

// nodeLink is a node's name, and the page that shows that node alone.
type nodeLink struct{ Name, Link string }

func linkTo(node string) *nodeLink {
	if node == "" {
		return nil
	}
	return &nodeLink{truncate(node, maxLabel), filter{Node: node}.link()}
}
