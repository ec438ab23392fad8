package report

import (
	"bufio"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

// maxLabel is the longest name that Kubernetes gives a Node.
const maxLabel = 253

// writeGauges writes the series that describe a plan, so each goes when its node
// or pool does. They bypass the registry, which would hold all of them in memory
// at once: two for every node, on every scrape.
func writeGauges(out *bufio.Writer, r *plan.Result) {
	g := &gaugeWriter{out: out, escape: strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)}
	g.pause(r)
	g.pools(r)
	g.phases(r)
	g.nodes(r)
}

func (g *gaugeWriter) pause(r *plan.Result) {
	steering := r.Ledger.Steering
	paused := steering.PausedAt(r.Now)
	g.family("paused", "1 while an operator's pause is in force.")
	g.series(int64(bit(paused)))
	if since := pausedSince(&r.Ledger); paused && !since.IsZero() {
		g.family("paused_since_timestamp_seconds", "When the pause in force began.")
		g.series(since.Unix())
	}
}

// pausedSince falls back on when the controller first saw a pause written by hand.
func pausedSince(l *fleet.Ledger) time.Time {
	if l.Steering.At.IsZero() && l.AckedSteering == l.Steering.ID {
		return l.AckedSteeringAt
	}
	return l.Steering.At
}

func (g *gaugeWriter) pools(r *plan.Result) {
	each := func(name, help string, value func(*plan.Pool) int) {
		g.family(name, help)
		for i := range r.Pools {
			g.series(int64(value(&r.Pools[i])), "pool", r.Pools[i].Name)
		}
	}
	each("window_open", "1 while the pool is in allowed time.", func(p *plan.Pool) int { return bit(calendarOf(r, p).Allowed(r.Now)) })
	each("pool_budget", "Nodes of the pool that may be out at once.", func(p *plan.Pool) int { return p.Budget })
	each("pool_out", "Nodes of the pool that are out, for any reason.", func(p *plan.Pool) int { return p.Out })
	each("pool_overbooked", "1 if the pool's nodes do not all fit into its allowed time.", func(p *plan.Pool) int { return bit(p.Overbooked) })
	each("missed_window_nodes", "Nodes with no allowed start left before their deadline.", func(p *plan.Pool) int { return p.Missed })
	each("replacements_awaited", "Deleted VMs that have not been replaced yet.", func(p *plan.Pool) int { return p.Awaited })
	each("replacements_late", "Replacements later than REPLACEMENT_TIMEOUT; any halts the pool.", func(p *plan.Pool) int { return p.Late })
	each("repair_blocked", "1 if too many nodes are unhealthy for repair to go on.", func(p *plan.Pool) int { return bit(p.RepairBlocked) })
}

func (g *gaugeWriter) phases(r *plan.Result) {
	counts := make(map[string][len(phases)]int64, len(r.Pools))
	for i := range r.Entries {
		e := &r.Entries[i]
		if at := slices.Index(phases[:], phaseOf(e)); at >= 0 {
			count := counts[e.Node.Pool]
			count[at]++
			counts[e.Node.Pool] = count
		}
	}
	g.family("nodes", "Nodes, by how far they have come.")
	for _, p := range r.Pools {
		for at, count := range counts[p.Name] {
			g.series(count, "pool", p.Name, "phase", string(phases[at]))
		}
	}
}

func (g *gaugeWriter) nodes(r *plan.Result) {
	each := func(name, help string, value func(*plan.Entry) time.Time) {
		g.family(name, help)
		for i := range r.Entries {
			e := &r.Entries[i]
			if t := value(e); !t.IsZero() {
				g.series(t.Unix(), "node", e.Node.Name, "pool", e.Node.Pool, "kind", oneOf(kinds, e.Kind), "source", oneOf(sources, e.Source))
			}
		}
	}
	each("node_planned_start_timestamp_seconds", "When the node's retirement is planned to start.", func(e *plan.Entry) time.Time { return e.Start })
	each("node_deadline_timestamp_seconds", "When the cloud will act on the node.", func(e *plan.Entry) time.Time { return e.Deadline })

	g.family("retirement_started_timestamp_seconds", "When a retirement that is under way began.")
	for i := range r.Entries {
		n := r.Entries[i].Node
		if ret := n.State.Retirement; ret != nil {
			g.series(ret.Started.Unix(), "node", n.Name, "pool", n.Pool,
				"kind", oneOf(kinds, ret.Kind), "source", oneOf(sources, ret.Source), "phase", oneOf(phases[:], ret.Phase))
		}
	}
}

// gaugeWriter writes Prometheus's text format. Errors stay with out, until its Flush.
type gaugeWriter struct {
	out    *bufio.Writer
	escape *strings.Replacer
	name   string
	line   []byte
}

func (g *gaugeWriter) family(name, help string) {
	g.name = metricPrefix + name
	_, _ = fmt.Fprintf(g.out, "# HELP %[1]s %[2]s\n# TYPE %[1]s gauge\n", g.name, help)
}

// series takes labels as pairs of name and value.
func (g *gaugeWriter) series(value int64, labels ...string) {
	line := g.line[:0]
	line = append(line, g.name...)
	separator := byte('{')
	for i := 0; i < len(labels); i += 2 {
		line = append(append(line, separator), labels[i]...)
		line = append(append(line, '=', '"'), g.escape.Replace(clip(labels[i+1], maxLabel))...)
		line, separator = append(line, '"'), ','
	}
	if len(labels) > 0 {
		line = append(line, '}')
	}
	line = strconv.AppendInt(append(line, ' '), value, 10)
	line = append(line, '\n')
	_, _ = g.out.Write(line)
	g.line = line
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}
