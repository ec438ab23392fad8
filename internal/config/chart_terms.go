package config

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// variableName finds the words that may be the variable of a setting. It includes what stands next to a name
// that has to stay as it is, so that such a match is no setting: extraEnv.NAME, "NAME", the variable NAME, and NAME (origin).
var variableName = regexp.MustCompile(`([."]|variable )?\b[A-Z][A-Z_]+\b( \()?`)

// InChartTerms rewrites advice for someone who installs with the chart. Each setting's variable becomes the value
// that changes it: SURGE becomes config.surge, or extraEnv.SURGE if it was given there, because that overrides config.
// Outside a pod, the settings of this process itself keep their names.
func (c *Config) InChartTerms(advice string) string {
	return c.final.inChartTerms(advice, c.fromChartValues || c.PodName != "")
}

// inChartTerms takes ofChart to mean that the chart has given l its variables and its file.
func (l layer) inChartTerms(advice string, ofChart bool) string {
	var notes []string
	advice = variableName.ReplaceAllStringFunc(advice, func(name string) string {
		s, found := settingNamed(name)
		if !found || !s.hasChartValue() {
			return name
		}
		if note := l.noteOnPools(s); note != "" && !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
		return s.whereToChange(l.values[name].source, ofChart)
	})
	if len(notes) > 0 {
		advice += " (" + strings.Join(notes, "; ") + ")"
	}
	return advice
}

// noteOnPools names the pools for which a change at the top level would do nothing, or returns "".
func (l layer) noteOnPools(s setting) string {
	var names []string
	for _, p := range l.pools {
		if _, overrides := p.values[s.name]; overrides {
			names = append(names, p.name)
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "config.pools overrides " + s.key() + " for " + strings.Join(names, ", ")
}

// whereToChange returns the name under which a new value replaces the one that came from this source.
func (s setting) whereToChange(from source, ofChart bool) string {
	switch {
	case from == fromFlag:
		return "--" + s.flag()
	case !ofChart && (from != fromDefault || s.visibility == local):
		return s.name
	case from == fromFile:
		return "config." + s.key()
	case from == fromExtraEnv, from == fromVariable && s.ownChartValue() == "":
		return "extraEnv." + s.name
	}
	return s.chartValue()
}

// ChartValue returns the chart's value for the setting with this variable's name.
func ChartValue(name string) string {
	s, _ := settingNamed(name)
	return s.chartValue()
}

func settingNamed(name string) (setting, bool) {
	for _, s := range allSettings() {
		if s.name == name {
			return s, true
		}
	}
	return setting{}, false
}

// hasChartValue is false for the settings that say where a process runs.
func (s setting) hasChartValue() bool {
	return s.group != Cluster && !slices.Contains([]string{configFile, "POD_NAME", "POD_NAMESPACE", "NODE_NAME"}, s.name)
}

func (s setting) chartValue() string { return cmp.Or(s.ownChartValue(), "config."+s.key()) }

// ownChartValue returns the value that the chart has for the setting outside config, or "".
func (s setting) ownChartValue() string {
	if s.name == "PLACEHOLDER_PRIORITY_CLASS" {
		return "placeholders.priorityClass.name"
	}
	for path, name := range chartVariables {
		if name == s.name {
			return path
		}
	}
	return ""
}
