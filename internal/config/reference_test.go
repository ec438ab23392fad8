package config

import (
	"flag"
	"fmt"
	"os"
	"regexp"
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
	_, section, _ := strings.Cut(readReference(t), "\n## The file\n")
	_, rest, _ := strings.Cut(section, "```yaml\n")
	example, _, _ := strings.Cut(rest, "```")
	if c := (sources{file: example}).must(t); len(c.Overrides()) == 0 || len(c.Warnings) > 0 {
		t.Errorf("pools are %q and warnings %q", c.Overrides(), c.Warnings)
	}
}

func TestTheSettingsThatMostPeopleSetHaveTheirRealDefaults(t *testing.T) {
	_, rest, _ := strings.Cut(readReference(t), "\n## The settings that most people set\n")
	section, _, _ := strings.Cut(rest, "\n## ")
	rows := regexp.MustCompile(`(?m)^\| \x60(\w+)\x60 \|[^|]*\|([^|]*)\|`).FindAllStringSubmatch(section, -1)
	if len(rows) == 0 {
		t.Fatal("the table has no rows")
	}
	defaults := map[string]string{}
	for _, s := range allSettings() {
		defaults[s.name] = asCode(s.def)
	}
	for _, row := range rows {
		name, documented := row[1], strings.TrimSpace(row[2])
		want, exists := defaults[name]
		if !exists {
			t.Errorf("there is no setting %s", name)
		} else if documented != want {
			t.Errorf("the default of %s is %q, but the table has %q", name, want, documented)
		}
	}
}

const handlerIntroduction = `
## For users of aws-node-termination-handler

These settings exist so that [the handler's configuration](from-node-termination-handler.md) keeps working, and they have its names.
Most other installations can leave them alone. The settings for cloud notices also apply on GCP.
`

func referenceTables() string {
	var own, handlers []setting
	for _, s := range allSettings() {
		if isForHandlerUsers(s) {
			handlers = append(handlers, s)
		} else {
			own = append(own, s)
		}
	}
	var out strings.Builder
	writeGroups(&out, own, "")
	out.WriteString(handlerIntroduction)
	writeGroups(&out, handlers, ", as in the handler")
	out.WriteString("\n### Variables of the handler that are ignored\n\nEach causes a warning.\n\n| Variable | Instead |\n|---|---|\n")
	for _, v := range handlerVariables {
		fmt.Fprintf(&out, "| %s | %s |\n", asCode(strings.Join(v.names, "`, `")), v.instead)
	}
	return out.String()
}

// isForHandlerUsers reports whether a setting is listed last. Everyone who has a queue
// needs QUEUE_URL, and the handler has no SCHEDULED_EVENT_START.
func isForHandlerUsers(s setting) bool {
	if s.name == "QUEUE_URL" || s.name == "SCHEDULED_EVENT_START" {
		return false
	}
	return s.group == Notices || s.group == SQS
}

// writeGroups writes one table for each group that has any of these settings.
func writeGroups(out *strings.Builder, settings []setting, headingSuffix string) {
	for _, group := range Groups {
		var rows string
		for _, s := range settings {
			if s.group == group {
				rows += referenceRow(s)
			}
		}
		if rows != "" {
			fmt.Fprintf(out, "\n### %s%s\n\n| Setting | Takes | Default | Meaning | Note |\n|---|---|---|---|---|\n%s", group, headingSuffix, rows)
		}
	}
}

func referenceRow(s setting) string {
	name := asCode(s.name)
	switch {
	case s.visibility == flagOnly:
		name = asCode("--" + s.flag())
	case s.name == configFile:
		name += ", " + asCode("--"+s.flag())
	}
	if s.short != "" {
		name += ", " + asCode("-"+s.short)
	}
	takes := strings.ReplaceAll(string(s.parser.shape), "|", ", ")
	if takes == "duration" {
		_, takes, _ = strings.Cut(fmt.Sprint(s.set("5000w")), "is out of range; write a duration from ")
	}
	notes := map[visibility]string{perPool: "pool", local: "local", secret: "secret", flagOnly: "flag only"}
	return fmt.Sprintf("| %s | %s | %s | %s | %s |\n", name, takes, asCode(s.def), s.help, notes[s.visibility])
}

func asCode(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}
