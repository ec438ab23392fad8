package report

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"node-recycler/internal/plan"
)

type planJSON struct {
	Now      string        `json:"now"`
	Paused   bool          `json:"paused"`
	Warnings []warningJSON `json:"warnings"`
	Nodes    []nodeJSON    `json:"nodes"`
}

type nodeJSON struct {
	Name     string  `json:"name"`
	Pool     *string `json:"pool"`
	Kind     *string `json:"kind"`
	Source   *string `json:"source"`
	Phase    string  `json:"phase"`
	Deadline *string `json:"deadline"`
	Start    *string `json:"start"`
	Note     *string `json:"note"`
}

type warningJSON struct {
	Reason  string  `json:"reason"`
	Node    *string `json:"node"`
	Pool    *string `json:"pool"`
	Message string  `json:"message"`
}

// WritePlanJSON writes a plan, with the node that starts soonest first.
func WritePlanJSON(w io.Writer, r *plan.Result) error {
	doc := planJSON{rfc3339(r.Now), r.Ledger.Steering.PausedAt(r.Now), []warningJSON{}, make([]nodeJSON, 0, len(r.Entries))}
	for _, w := range r.Warnings {
		doc.Warnings = append(doc.Warnings, warningJSON{string(w.Reason), orNull(nameOf(w.Node)), orNull(w.Pool), w.Message})
	}
	for _, e := range slices.SortedFunc(slices.Values(entriesOf(r)), compareByStart) {
		doc.Nodes = append(doc.Nodes, nodeJSON{
			Name: e.Node.Name, Pool: orNull(e.Node.Pool), Kind: orNull(string(e.Kind)), Source: orNull(string(e.Source)),
			Phase: string(phaseOf(e)), Deadline: orNull(rfc3339(e.Deadline)), Start: orNull(rfc3339(e.Start)), Note: orNull(e.Note),
		})
	}
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(doc); err != nil {
		return fmt.Errorf("write the plan: %w", err)
	}
	return nil
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
