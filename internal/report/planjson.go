package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"

	"node-recycler/internal/fleet"
	"node-recycler/internal/plan"
)

type nodeJSON struct {
	Name     string    `json:"name"`
	Pool     *string   `json:"pool"`
	Kind     *string   `json:"kind"`
	Source   *string   `json:"source"`
	Phase    string    `json:"phase"`
	Deadline *string   `json:"deadline"`
	Start    *string   `json:"start"`
	Note     *string   `json:"note"`
	AtRisk   bool      `json:"atRisk"`
	Hold     *holdJSON `json:"hold"`
}

type holdJSON struct {
	Why   string  `json:"why"`
	Fix   *string `json:"fix"`
	Until *string `json:"until"`
}

func holdOf(h *plan.Hold) *holdJSON {
	if h == nil {
		return nil
	}
	return &holdJSON{h.Why, orNull(h.Fix), orNull(rfc3339(h.Until))}
}

type pauseJSON struct {
	Pool   *string `json:"pool"`
	Until  *string `json:"until"`
	By     *string `json:"by"`
	Reason *string `json:"reason"`
	Soft   bool    `json:"soft"`
}

type rollJSON struct {
	Requested  *string `json:"requested"`
	GapSeconds float64 `json:"gapSeconds"`
	Left       int     `json:"left"`
	Held       int     `json:"held"`
	Ends       *string `json:"ends"`
}

type warningJSON struct {
	Reason  string  `json:"reason"`
	Node    *string `json:"node"`
	Pool    *string `json:"pool"`
	Message string  `json:"message"`
}

// WritePlanJSON writes a plan with one node on each line, the soonest start first.
func WritePlanJSON(w io.Writer, r *plan.Result) error {
	out := bufio.NewWriter(w)
	_, _ = fmt.Fprintf(out, "{\n  \"now\": %q,\n  \"paused\": %t,\n", rfc3339(r.Now), r.Ledger.Steering.PausedAt(r.Now))
	writeList(out, "pauses", ",\n", r.Ledger.Steering.InForce(r.Now), func(s fleet.Steering) pauseJSON {
		return pauseJSON{orNull(s.Pool), orNull(rfc3339(s.Until)), orNull(s.By), orNull(s.Reason), s.Soft}
	})
	writeList(out, "rolls", ",\n", r.Rolls, func(roll plan.Roll) rollJSON {
		return rollJSON{orNull(rfc3339(roll.Request.At)), roll.Request.Gap.Seconds(), roll.Left, roll.Held, orNull(rfc3339(roll.Ends))}
	})
	writeList(out, "warnings", ",\n", WarningsByUrgency(r), func(w plan.Warning) warningJSON {
		return warningJSON{string(w.Reason), orNull(nameOf(w.Node)), orNull(w.Pool), w.Message}
	})
	writeList(out, "nodes", "\n}\n", slices.SortedFunc(slices.Values(entriesOf(r)), compareByStart), func(e *plan.Entry) nodeJSON {
		return nodeJSON{
			Name: e.Node.Name, Pool: orNull(e.Node.Pool), Kind: orNull(string(e.Kind)), Source: orNull(string(e.Source)),
			Phase: string(phaseOf(e)), Deadline: orNull(rfc3339(e.Deadline)), Start: orNull(rfc3339(e.Start)), Note: orNull(e.Note),
			AtRisk: e.AtRisk, Hold: holdOf(e.Hold),
		}
	})
	if err := out.Flush(); err != nil {
		return fmt.Errorf("write the plan: %w", err)
	}
	return nil
}

// writeList does not return write errors, because out reports them at its Flush.
func writeList[T any, J nodeJSON | warningJSON | pauseJSON | rollJSON](out *bufio.Writer, key, after string, items []T, convert func(T) J) {
	_, _ = fmt.Fprintf(out, "  %q: [", key)
	separator, end := "\n    ", "]"
	for _, item := range items {
		line, _ := toJSON(convert(item)) // J has only strings, finite numbers and booleans, which can always be encoded
		_, _ = out.WriteString(separator + string(line))
		separator, end = ",\n    ", "\n  ]"
	}
	_, _ = out.WriteString(end + after)
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
