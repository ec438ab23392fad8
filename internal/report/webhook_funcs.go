package report

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/template"
	"time"
)

// templateFuncs are the Sprig functions that webhook templates commonly use,
// with Sprig's order of arguments: the piped value comes last.
var templateFuncs = template.FuncMap{
	"lower":      strings.ToLower,
	"upper":      strings.ToUpper,
	"trim":       strings.TrimSpace,
	"trimPrefix": func(prefix, s string) string { return strings.TrimPrefix(s, prefix) },
	"trimSuffix": func(suffix, s string) string { return strings.TrimSuffix(s, suffix) },
	"trunc":      trunc,
	"replace":    func(old, with, s string) string { return strings.ReplaceAll(s, old, with) },
	"contains":   func(part, s string) bool { return strings.Contains(s, part) },
	"hasPrefix":  func(prefix, s string) bool { return strings.HasPrefix(s, prefix) },
	"hasSuffix":  func(suffix, s string) bool { return strings.HasSuffix(s, suffix) },
	"join":       func(separator string, list []string) string { return strings.Join(list, separator) },
	"splitList":  func(separator, s string) []string { return strings.Split(s, separator) },
	"toString":   func(value any) string { return fmt.Sprint(value) },
	"quote":      quote,
	"toJson":     toJSON,
	"toRawJson":  toJSON,
	"empty":      empty,
	"default":    func(fallback, value any) any { return ternary(fallback, value, empty(value)) },
	"ternary":    ternary,
	"now":        func() time.Time { return time.Now().UTC() },
	"date":       func(layout string, t time.Time) string { return t.UTC().Format(layout) },
	"dateInZone": dateInZone,
	"unixEpoch":  func(t time.Time) jsonText { return jsonText(strconv.FormatInt(t.Unix(), 10)) },
	"env":        os.Getenv,
	"slack":      slackText,
}

// trunc keeps the first n characters, or the last if n is negative.
func trunc(n int, s string) string {
	runes := []rune(s)
	if n < 0 {
		return string(runes[max(0, len(runes)+n):])
	}
	return string(runes[:min(n, len(runes))])
}

func empty(value any) bool {
	if t, ok := value.(time.Time); ok {
		return t.IsZero()
	}
	truth, _ := template.IsTrue(value)
	return !truth
}

func ternary(yes, no any, condition bool) any {
	if condition {
		return yes
	}
	return no
}

func dateInZone(layout string, t time.Time, zone string) (string, error) {
	location, err := time.LoadLocation(zone)
	if err != nil {
		return "", fmt.Errorf("name a zone such as Europe/Berlin: %w", err)
	}
	return t.In(location).Format(layout), nil
}
