package config

import (
	"cmp"
	"fmt"
	"strings"

	"node-recycler/internal/input"
)

// Publish returns the settings that are neither secret nor about this process
// alone, as a file that --config and [Config.WithPublished] can read. Defaults are
// included, because the release that reads them may have different ones.
func (c *Config) Publish() string {
	var out strings.Builder // %q is valid YAML, whose double quotes have every escape that Go's have
	settings := allSettings()
	for _, s := range settings {
		if s.name == holdAlerts && !c.hasAlertsURL {
			continue // see controllerHasAlertsURL
		}
		if text := cmp.Or(c.final.values[s.name].text, s.def); s.published() && text != "" {
			fmt.Fprintf(&out, "%s: %q\n", s.key(), text)
		}
	}
	c.final.writeConditions(&out, "")
	if len(c.final.pools) > 0 {
		out.WriteString(poolsKey + ":\n")
	}
	for _, p := range c.final.pools {
		fmt.Fprintf(&out, "- %s: %q\n  %s: %q\n", nameKey, p.name, selectorKey, p.selector.String())
		for _, s := range settings {
			if v, ok := p.values[s.name]; ok {
				fmt.Fprintf(&out, "  %s: %q\n", s.key(), v.text)
			}
		}
		p.writeConditions(&out, "  ")
	}
	return out.String()
}

func (l layer) writeConditions(out *strings.Builder, indent string) {
	if l.conditions == nil {
		return
	}
	var items []string
	for _, t := range l.conditions {
		items = append(items, fmt.Sprintf("{condition: %q, status: %q, after: %s}", t.Condition, t.Status, input.FormatDuration(t.After)))
	}
	fmt.Fprintf(out, "%s%s: [%s]\n", indent, conditionsKey, strings.Join(items, ", "))
}

// WithPublished returns the settings worked out again, with those that a controller has
// published in place of the defaults.
func (c *Config) WithPublished(published string) (*Config, error) {
	lowest, err := (&reader{source: "the controller's settings", published: true}).read([]byte(published))
	if err != nil {
		return nil, err
	}
	return resolve(c.given, lowest)
}
