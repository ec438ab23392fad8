package report

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"node-recycler/internal/plan"
)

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

// WritePlanJSON writes a plan with one node a line, soonest start first. It
// streams, so that a large fleet costs little memory.
func WritePlanJSON(w io.Writer, r *plan.Result) error {
	entries := entriesOf(r)
	slices.SortFunc(entries, soonest)

	out := bufio.NewWriterSize(w, writeBuffer)
	_, _ = fmt.Fprintf(out, "{\n  \"now\": %q,\n  \"paused\": %t,\n", stamp(r.Now), r.Ledger.Steering.PausedAt(r.Now))
	err := writeList(out, "warnings", ",\n", r.Warnings, func(w plan.Warning) warningJSON {
		return warningJSON{string(w.Reason), orNull(nameOf(w.Node)), orNull(w.Pool), w.Message}
	})
	if err != nil {
		return err
	}
	err = writeList(out, "nodes", "\n}\n", entries, func(e *plan.Entry) nodeJSON {
		return nodeJSON{
			Name: e.Node.Name, Pool: orNull(e.Node.Pool), Kind: orNull(string(e.Kind)), Source: orNull(string(e.Source)),
			Phase: string(phaseOf(e)), Deadline: orNull(stamp(e.Deadline)), Start: orNull(stamp(e.Start)), Note: orNull(e.Note),
		}
	})
	if err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return fmt.Errorf("write the plan: %w", err)
	}
	return nil
}

// writeList leaves errors of writing with out, until its Flush.
func writeList[T any, J nodeJSON | warningJSON](out *bufio.Writer, key, after string, items []T, convert func(T) J) error {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	var value J

	_, _ = fmt.Fprintf(out, "  %q: [", key)
	separator, end := "\n    ", "]"
	for _, item := range items {
		line.Reset()
		line.WriteString(separator)
		value = convert(item)
		if err := encoder.Encode(&value); err != nil {
			return fmt.Errorf("encode the plan's %s: %w", key, err)
		}
		_, _ = out.Write(bytes.TrimSuffix(line.Bytes(), []byte("\n")))
		separator, end = ",\n    ", "\n  ]"
	}
	_, _ = out.WriteString(end + after)
	return nil
}

func orNull(s string) *string {
	if s == "" {
		return nil
	}
	return &s
}
