package config

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const referencePath = "../../docs/settings.md"

var update = flag.Bool("update", false, "rewrite the tables in "+referencePath)

func readReference(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile(referencePath)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

func TestTheReferenceMatchesTheCode(t *testing.T) {
	const marker = "<!-- From here on, written by: go test ./internal/config -update -->\n"
	page := readReference(t)
	prose, _, _ := strings.Cut(page, marker)
	want := prose + marker + referenceTables()
	if *update {
		if err := os.WriteFile(referencePath, []byte(want), 0o600); err != nil {
			t.Fatal(err)
		}
	} else if d := cmp.Diff(want, page); d != "" {
		t.Errorf("run: go test ./internal/config -update\n%s", d)
	}
}

func TestTheReferencesExampleLoadsWithoutWarnings(t *testing.T) {
	_, rest, _ := strings.Cut(readReference(t), "```yaml\n")
	example, _, _ := strings.Cut(rest, "```")
	if c := (sources{file: example}).must(t); len(c.Overrides()) == 0 || len(c.Warnings) > 0 {
		t.Errorf("pools are %q and warnings %q", c.Overrides(), c.Warnings)
	}
}

func referenceTables() string {
	var out strings.Builder
	code := func(text string) string {
		if text == "" {
			return ""
		}
		return "`" + text + "`"
	}
	notes := map[visibility]string{perPool: "pool", local: "local", secret: "secret", flagOnly: "flag only"}
	for _, group := range Groups {
		fmt.Fprintf(&out, "\n## %s\n\n| Setting | Takes | Default | Meaning | Note |\n|---|---|---|---|---|\n", group)
		for _, s := range allSettings() {
			if s.group != group {
				continue
			}
			name := code(s.name)
			switch {
			case s.visibility == flagOnly:
				name = code("--" + s.flag())
			case s.name == configFile:
				name += ", " + code("--"+s.flag())
			}
			if s.short != "" {
				name += ", " + code("-"+s.short)
			}
			takes := strings.ReplaceAll(string(s.parser.shape), "|", ", ")
			if takes == "duration" {
				_, takes, _ = strings.Cut(fmt.Sprint(s.set("5000w")), "is out of range; write a duration from ")
			}
			fmt.Fprintf(&out, "| %s | %s | %s | %s | %s |\n", name, takes, code(s.def), s.help, notes[s.visibility])
		}
	}
	out.WriteString("\n## Ignored variables of aws-node-termination-handler\n\nEach causes a warning.\n\n| Variable | Instead |\n|---|---|\n")
	for _, v := range handlerVariables {
		fmt.Fprintf(&out, "| %s | %s |\n", code(strings.Join(v.names, "`, `")), v.instead)
	}
	return out.String()
}
