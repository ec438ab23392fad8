package fleet

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
)

// rewrite reads a stored text, and returns it as this release would store it.
func rewrite[T any](decode func(string) (T, error), encode func(T) (string, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		value, readErr := decode(text)
		written, writeErr := encode(value)
		return written, errors.Join(readErr, writeErr)
	}
}

// addValues adds each single value of a JSON text, by its path.
func addValues(values map[string]string, path string, text json.RawMessage) {
	var object map[string]json.RawMessage
	var list []json.RawMessage
	switch {
	case json.Unmarshal(text, &object) == nil:
		for key, value := range object {
			addValues(values, path+"."+key, value)
		}
	case json.Unmarshal(text, &list) == nil:
		for i, value := range list {
			addValues(values, fmt.Sprintf("%s[%d]", path, i), value)
		}
	default:
		values[path] = string(text)
	}
}

func TestEveryValueThatAReleaseStoredIsKept(t *testing.T) {
	formats := map[string]func(string) (string, error){
		"state":    rewrite(DecodeState, EncodeState),
		"notices":  rewrite(DecodeNotices, EncodeNotices),
		"ledger":   rewrite(DecodeLedger, EncodeLedger),
		"request":  rewrite(DecodeRequest, EncodeRequest),
		"steering": rewrite(func(text string) (Steering, error) { return DecodeSteering(text), nil }, EncodeSteering),
	}
	moved := strings.NewReplacer(".retirement.ownsCordon", ".owned.cordon", ".retirement.ownsExclusion", ".owned.exclusion")
	for release, names := range map[string][]string{
		"0.1.0": {"state-v1", "notices-v1", "ledger-v1", "request-v1", "steering-v1"},
		"0.2.0": {"state-v1", "state-v2", "notices-v1", "ledger-v1", "request-v1", "steering-v1", "steering-v2"},
	} {
		for _, name := range names {
			t.Run(release+" "+name, func(t *testing.T) {
				format, _, _ := strings.Cut(name, "-")
				stored, readErr := os.ReadFile("testdata/release-" + release + "/" + name + ".json")
				written, err := formats[format](string(stored))
				if err := errors.Join(readErr, err); err != nil {
					t.Fatal(err)
				}
				before, after := map[string]string{}, map[string]string{}
				addValues(before, "", stored)
				addValues(after, "", json.RawMessage(written))
				for path, want := range before {
					if got := after[moved.Replace(path)]; got != want && path != ".v" {
						t.Errorf("%s is %q, want %q", path, got, want)
					}
				}
			})
		}
	}
}
