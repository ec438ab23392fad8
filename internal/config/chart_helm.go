package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"node-recycler/internal/chartvalues"
	"node-recycler/internal/input"
)

// checkAsHelm refuses the values that Helm would refuse. That includes unknown keys, so a file
// whose values were not found cannot pass. It returns the settings that the chart works out itself.
func (c *chartReader) checkAsHelm() (layer, error) {
	var values chartvalues.Values
	text, err := yaml.Marshal(c.values)
	if err == nil {
		err = helmyaml.Unmarshal(text, &values)
	}
	if err != nil {
		return layer{}, fmt.Errorf("%s: %w", c.at(c.values), err)
	}
	if c.subchart && values["enabled"] == false {
		// The parent's condition turns the chart off. The values are checked for when it is on.
		delete(values, "enabled")
	}
	placeholders, err := chartvalues.Check(values)
	if unknown, ok := errors.AsType[*chartvalues.UnknownKeyError](err); ok {
		err = explainUnknownKey(unknown)
	}
	if err != nil {
		return layer{}, fmt.Errorf("%s: %w", c.at(c.values), err)
	}
	l := layer{values: map[string]value{"PLACEHOLDER_PRIORITY_CLASS": {text: placeholders.PriorityClass, origin: c.at(c.values)}}}
	if placeholders.Lacks != "" {
		l.warnings = []string{"placeholders have no PriorityClass, so none are made, and no room is held before a drain; " +
			"set placeholders.priorityClass.name or placeholders.priorityClass.create=true, or else config.makeRoom=false"}
	}
	return l, nil
}

func explainUnknownKey(e *chartvalues.UnknownKeyError) error {
	name := input.Quote(strings.TrimPrefix(e.Path+"."+withoutValue(e.Key), "."))
	settings := slices.DeleteFunc(allSettings(), func(s setting) bool { return s.key() != e.Key || !s.hasChartValue() })
	nearest := input.Nearest(normalizeKey(e.Key), e.Known)
	fix := "check its spelling and its indentation"
	switch {
	case e.Path == "" && len(settings) > 0 && settings[0].ownChartValue() != "":
		fix = "set " + settings[0].ownChartValue() + " instead"
	case e.Path == "" && (len(settings) > 0 || e.Key == poolsKey || e.Key == conditionsKey):
		fix = "move it under config"
	case nearest != "":
		fix = fmt.Sprintf("did you mean %q?", nearest)
	case e.Path == "":
		fix = "if the chart's values are under another key, name that with --values-key"
	}
	return fmt.Errorf("the chart has no value %s; %s", name, fix)
}
