package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/labels"

	"node-recycler/internal/input"
	"node-recycler/internal/plan"
	"node-recycler/windows"
)

const (
	maxValue = 64 << 10
	// maxPoolWindows limits the windows that the calendars of all pools open in a year, because each is searched for warnings.
	maxPoolWindows = 2_000_000
)

// olderNames are variables that aws-node-termination-handler still reads, by their present names.
var olderNames = map[string]string{"MANAGED_TAG": "MANAGED_ASG_TAG", "CHECK_TAG_BEFORE_DRAINING": "CHECK_ASG_TAG_BEFORE_DRAINING"}

// value is a setting as it was given. Empty text asks for the default.
type value struct {
	text   string
	origin string // "--drain-timeout" or "config.yaml line 3"; "" for a variable
	source source
}

// source is the way in which a value was given.
type source int

const (
	fromDefault source = iota // or from the settings that a controller has published
	fromFile
	fromVariable
	fromExtraEnv // of a values file
	fromFlag
)

// layer holds the values from one source, or from several that were merged.
type layer struct {
	values     map[string]value  // by the name of the variable
	conditions []plan.Toleration // nil if not given
	pools      []pool            // nil if not given
	warnings   []string
}

// pool overrides settings for the nodes that it selects.
type pool struct {
	name     string
	selector labels.Selector
	layer
}

// over returns l, with the values that it lacks taken from lower.
func (l layer) over(lower layer) layer {
	values := map[string]value{}
	maps.Copy(values, lower.values)
	maps.Copy(values, l.values)
	l.values, l.warnings = values, slices.Concat(l.warnings, lower.warnings)
	if l.conditions == nil {
		l.conditions = lower.conditions
	}
	if l.pools == nil {
		l.pools = lower.pools
	}
	return l
}

// overAndWarn is over, with a warning for each value of lower that l replaces with another.
func (l layer) overAndWarn(lower layer) layer {
	merged := l.over(lower)
	for _, s := range allSettings() {
		if used, ignored := merged.values[s.name], lower.values[s.name]; ignored.text != "" && ignored.text != used.text {
			merged.warnings = append(merged.warnings, fmt.Sprintf("%s (%s) is ignored, because %s is set too; keep one",
				s.key(), ignored.origin, cmp.Or(used.origin, "the variable "+s.name)))
		}
	}
	return merged
}

// forPools returns the part of l that pools inherit, so that the rest is not parsed again for each.
func (l layer) forPools() layer {
	inherited := layer{values: map[string]value{}, conditions: l.conditions}
	for _, s := range allSettings() {
		if v, given := l.values[s.name]; given && s.visibility == perPool {
			inherited.values[s.name] = v
		}
	}
	return inherited
}

// label names a setting in an error, and says where its value came from.
func (l layer) label(name string) string {
	if origin := l.values[name].origin; origin != "" {
		return name + " (" + origin + ")"
	}
	return name
}

// Load works out the settings from the flags that [AddFlags] added, then the
// variables, then the file, then the defaults. Every error is bad input.
func Load(flags *pflag.FlagSet, getenv func(string) string) (*Config, error) {
	fromFlags, fromVariables := readFlags(flags), readVariables(getenv)
	if err := checkEmptyFlags(fromFlags, fromVariables.values[configFile].text != ""); err != nil {
		return nil, err
	}
	given := fromFlags.over(fromVariables)
	if path := given.values[configFile].text; path != "" {
		file, err := readFile(path)
		if err != nil {
			return nil, err
		}
		given = given.overAndWarn(file)
	}
	return resolve(given, layer{})
}

func readFlags(flags *pflag.FlagSet) layer {
	l := layer{values: map[string]value{}}
	for _, s := range allSettings() {
		if flag := flags.Lookup(s.flag()); flag != nil && flag.Changed {
			l.values[s.name] = value{input.Trim(flag.Value.String()), "--" + s.flag(), fromFlag}
		}
	}
	return l
}

// checkEmptyFlags refuses the flags that a script's unset variable would turn into
// "every hour is allowed" or "this is no dry run". Any other empty flag asks for the default.
func checkEmptyFlags(flags layer, hasConfigVariable bool) error {
	for _, s := range allSettings() {
		if v, given := flags.values[s.name]; !given || v.text != "" {
			continue
		}
		if s.parser.shape == boolShape {
			return fmt.Errorf("--%s is empty; write true or false", s.flag())
		}
		// An empty --config is how to ignore CONFIG_FILE.
		if s.name == configFile && !hasConfigVariable {
			return errors.New("--config is empty; name a file, or leave the flag out")
		}
	}
	return nil
}

func readVariables(getenv func(string) string) layer {
	l := layer{values: map[string]value{}, warnings: ignoredVariables(getenv)}
	for _, s := range allSettings() {
		if text := input.Trim(cmp.Or(getenv(s.name), getenv(olderNames[s.name]))); text != "" && s.visibility != flagOnly {
			l.values[s.name] = value{text: text, source: fromVariable}
		}
	}
	return l
}

func resolve(given, published layer) (*Config, error) {
	final := given.over(published)
	b, err := build(final)
	if err != nil {
		return nil, err
	}
	c := &b.Config
	c.given, c.final = given, final
	c.hasAlertsURL = controllerHasAlertsURL(c.Alerts, published)
	c.holdOnAlerts(&c.Plan.Default, b.holdAlerts)
	c.Plan.Overrides = map[string]*plan.Policy{}
	inherited, poolWindows := final.forPools(), 0
	for _, p := range final.pools {
		override, err := build(p.over(inherited))
		if err != nil {
			return nil, fmt.Errorf("pool %s: %w", p.name, err)
		}
		policy := override.Plan.Default
		poolWindows += policy.PreferredCalendar().WindowsPerYear()
		if poolWindows > maxPoolWindows {
			return nil, fmt.Errorf("pool %s: the hours of the pools up to this one open more windows a year than the limit of %d; write fewer, longer windows",
				p.name, maxPoolWindows)
		}
		c.holdOnAlerts(&policy, override.holdAlerts)
		c.Plan.Overrides[p.name] = &policy
	}
	if len(c.Alerts.Hold) > maxHoldAlerts {
		return nil, fmt.Errorf("%s has more different values than the limit of %d; give several pools the same matchers", holdAlerts, maxHoldAlerts)
	}
	c.Warnings = slices.Concat(final.warnings, b.warnings(), b.alertsWarnings(), c.perPolicy(policyWarnings))
	return c, nil
}

// build parses every value, and reports all that are bad at once.
func build(l layer) (*builder, error) {
	b := new(builder)
	var errs []error
	for _, s := range b.settings() {
		if err := s.set(l.values[s.name].text); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", l.label(s.name), err))
		}
	}
	if err := errors.Join(append(errs, b.parseCalendar(l))...); err != nil {
		return nil, err
	}
	b.derive(l)
	return b, b.conflicts(l)
}

// set parses text, or else the default.
func (s setting) set(text string) error {
	text = cmp.Or(text, s.def)
	if text == "" || len(text) > maxValue {
		return checkLength(len(text))
	}
	err := s.parser.parse(text)
	if errors.Is(err, errUnset) {
		return s.set("")
	}
	return err
}

func (b *builder) parseCalendar(l layer) error {
	calendar, err := windows.Parse(b.whitelist, b.blacklist, b.zone)
	if err != nil {
		return l.withOrigin(err)
	}
	preferred, err := calendar.Avoiding(b.avoid)
	if err != nil {
		return l.withOrigin(err)
	}
	b.Plan.Default.Calendar = calendar
	if preferred != calendar {
		b.Plan.Default.Preferred = preferred
	}
	return nil
}

// withOrigin adds to an error of package windows where the setting that it names came from.
func (l layer) withOrigin(err error) error {
	if refused, ok := errors.AsType[*windows.SettingError](err); ok && l.values[refused.Setting].origin != "" {
		return fmt.Errorf("%w (%s)", err, l.values[refused.Setting].origin)
	}
	return err
}

// derive works out the values that depend on more than one setting, or need converting.
func (b *builder) derive(l layer) {
	policy, notices := &b.Plan.Default, &b.Plan.Notices
	policy.RecycleOnMissedWindow = b.onMissedWindow == "recycle"
	policy.RecycleOnMissedBudget = b.onMissedBudget == "recycle"
	policy.Repair.Conditions = l.conditions
	notices.ScheduledEarly = b.eventStart == "early"
	notices.QueueAlways = b.queueEnabled
	if !b.queueEnabled && l.values["ENABLE_SQS_TERMINATION_DRAINING"].text != "" {
		b.Queue.URL = ""
	}
	b.deriveAlerts()
	if !b.taintNode {
		notices.TaintEffect = ""
	}
	if !b.checkTag {
		b.Queue.ManagedTag = ""
	}
	if l.values["LOG_FORMAT"].text == "" {
		b.LogFormat = cmp.Or(b.estafetteFormat, b.LogFormat)
	}
}
