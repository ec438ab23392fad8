package alerts

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"sort"
	"strconv"
	"strings"

	"github.com/prometheus/alertmanager/matcher/parse"
	"github.com/prometheus/alertmanager/pkg/labels"

	"node-recycler/internal/input"
)

// maxMatchers limits the text of one value of HOLD_ALERTS, because it is stored in the ledger.
const maxMatchers = 2 << 10

// Matchers are one value of HOLD_ALERTS. An alert has to match all of them. The zero value is "none".
type Matchers struct{ list labels.Matchers }

// ParseMatchers reads label matchers as they are written for Alertmanager or in PromQL.
func ParseMatchers(text string) (Matchers, error) {
	rewritten := alertmanagerSyntax(text)
	list, err := parse.Matchers(rewritten)
	if bad, ok := errors.AsType[*syntax.Error](err); ok {
		return Matchers{}, fmt.Errorf(`%s has a regular expression that is not valid (%s); write it like alertname=~"Kube.*|Etcd.*"`, input.Quote(text), bad.Code)
	}
	if err != nil || stray.MatchString(quoted.ReplaceAllString(rewritten, "")) {
		return Matchers{}, fmt.Errorf(`%s is not a list of label matchers; write it like severity=~"critical|page", team!="data", `+
			`with commas between the matchers and each backslash twice, or write none`, input.Quote(text))
	}
	// Only the series ALERTS has these labels. The alerts that we are given do not, so they would never match.
	list = slices.DeleteFunc(list, func(m *labels.Matcher) bool {
		return m.String() == `alertstate="firing"` || m.String() == `__name__="ALERTS"`
	})
	sort.Sort(list)
	list = slices.CompactFunc(list, sameMatcher)
	matchers := Matchers{list}
	if err := matchers.check(); err != nil {
		return Matchers{}, fmt.Errorf("%s %w", input.Quote(text), err)
	}
	return matchers, nil
}

// quoted finds a text in any kind of quotes. Alertmanager's parser knows only the first kind.
var quoted = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'[^'"]*'|“[^“”"]*”|‘[^‘’"]*’|` + "`[^`]*`")

// stray finds what the parser would take for a part of a name or a value that has no quotes. Such a matcher would never match.
var stray = regexp.MustCompile(`[“”‘’„;\p{Cf}]`)

// alertmanagerSyntax rewrites what PromQL allows, and the quotes that a word processor leaves.
func alertmanagerSyntax(text string) string {
	if selector, ok := strings.CutPrefix(text, "ALERTS{"); ok {
		text = "{" + selector
	}
	return quoted.ReplaceAllStringFunc(text, func(found string) string {
		runes := []rune(found)
		inner := string(runes[1 : len(runes)-1])
		if runes[0] == '`' {
			return strconv.Quote(inner)
		}
		return `"` + inner + `"`
	})
}

// check refuses matchers that would hold always or never. Its error follows the quoted text in a sentence.
func (ms Matchers) check() error {
	if ms.None() {
		return errors.New(`would match every alert, and some alerts always fire; write a matcher such as severity="critical", or write none`)
	}
	if len(ms.String()) > maxMatchers {
		return fmt.Errorf("is longer than the limit of %d KiB; give those alerts one label, and match that", maxMatchers>>10)
	}
	for _, m := range ms.list {
		if err := ms.checkMatcher(m); err != nil {
			return err
		}
	}
	return nil
}

// checkMatcher refuses a matcher that does not mean what it seems to, alone or with the others for its label.
func (ms Matchers) checkMatcher(m *labels.Matcher) error {
	sameLabel := slices.DeleteFunc(slices.Clone(ms.list), func(other *labels.Matcher) bool { return other.Name != m.Name })
	positive := slices.DeleteFunc(slices.Clone(sameLabel), isNegative)
	excludesValue := func(other *labels.Matcher) bool { return !other.Matches(m.Value) }
	switch {
	case m.Name == "alertstate":
		return errors.New("has a matcher for alertstate; remove it, because only firing alerts hold")
	case m.Name == "__name__":
		return errors.New(`has a matcher for __name__, which no alert has; remove it, or match the label alertname`)
	case len(positive) > 1:
		return fmt.Errorf("has several matchers for %s, and an alert would have to match all of them; to match any of them, write %s", m.Name, anyOf(positive...))
	case hasSeparator(m):
		return fmt.Errorf(`has a comma, or a space next to "|", which would be a part of the value of %s; write %s`, m.Name, anyOf(m))
	case isLiteral(m) && looksLikePattern(m.Value):
		return fmt.Errorf(`has "|" or ".*" after "%s", which compares the exact text; write %s`, m.Type, anyOf(m))
	case m.Type == labels.MatchEqual && slices.ContainsFunc(sameLabel, excludesValue):
		return fmt.Errorf("matches no alert, because its matchers for %s contradict each other; remove one", m.Name)
	}
	return nil
}

func isNegative(m *labels.Matcher) bool {
	return m.Type == labels.MatchNotEqual || m.Type == labels.MatchNotRegexp
}

func isLiteral(m *labels.Matcher) bool {
	return m.Type == labels.MatchEqual || m.Type == labels.MatchNotEqual
}

func looksLikePattern(value string) bool {
	return strings.Contains(value, "|") || strings.Contains(value, ".*")
}

// separator finds what people write between alternatives. It also finds a repetition such as {1,3}, whose comma is no separator.
var separator = regexp.MustCompile(`\{\d+,\d*\}|\s*[,|]\s*`)

// withBars returns the value of a matcher with only "|" between its alternatives.
// It changes only severity and alertname, because other labels may have a list as their value.
func withBars(m *labels.Matcher) string {
	if m.Name != "severity" && m.Name != "alertname" {
		return m.Value
	}
	return separator.ReplaceAllStringFunc(m.Value, func(found string) string {
		if strings.HasPrefix(found, "{") {
			return found
		}
		return "|"
	})
}

func hasSeparator(m *labels.Matcher) bool { return withBars(m) != m.Value }

// anyOf writes matchers for one label as one regular expression that has each of their values as an alternative.
func anyOf(list ...*labels.Matcher) string {
	var values []string
	for _, m := range list {
		values = append(values, withBars(m))
	}
	joined := labels.Matcher{Name: list[0].Name, Type: labels.MatchRegexp, Value: strings.Join(values, "|")}
	if isNegative(list[0]) {
		joined.Type = labels.MatchNotRegexp
	}
	return joined.String()
}

// None reports whether no alert holds.
func (ms Matchers) None() bool { return len(ms.list) == 0 }

// String returns the same text however the matchers were ordered and quoted. It is empty for "none".
func (ms Matchers) String() string {
	var texts []string
	for _, m := range ms.list {
		texts = append(texts, m.String())
	}
	return strings.Join(texts, ", ")
}

// Equal reports whether two values have the same matchers.
func (ms Matchers) Equal(other Matchers) bool {
	return slices.EqualFunc(ms.list, other.list, sameMatcher)
}

func sameMatcher(a, b *labels.Matcher) bool {
	return a.Name == b.Name && a.Type == b.Type && a.Value == b.Value
}

func (ms Matchers) match(alertLabels map[string]string) bool {
	return !slices.ContainsFunc(ms.list, func(m *labels.Matcher) bool { return !m.Matches(alertLabels[m.Name]) })
}

// shared returns the matchers that all the values have.
func shared(values []Matchers) (list labels.Matchers) {
	for _, m := range values[0].list {
		lacksIt := func(value Matchers) bool {
			return !slices.ContainsFunc(value.list, func(other *labels.Matcher) bool { return sameMatcher(m, other) })
		}
		if !slices.ContainsFunc(values, lacksIt) {
			list = append(list, m)
		}
	}
	return list
}
