package alerts

import (
	"strings"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

func TestMatchersAsPeopleCopyThem(t *testing.T) {
	for want, texts := range map[string][]string{
		critical: {
			`severity=critical`, `{severity="critical"}`, `{ severity = "critical", }`, `severity='critical'`, "severity=`critical`",
			`severity=“critical”`, "severity\u00a0=\u00a0critical", `"severity"="critical"`, `severity=critical,severity=critical`,
			`ALERTS{alertstate="firing", severity="critical"}`, `{__name__="ALERTS",severity="critical"}`,
		},
		`alertname=~"Kube.*", alertname!~"KubeJob.*"`:              {},
		`alertname=~"Disk full|Http\\d{1,3}"`:                      {},
		`team="web, data"`:                                         {},
		`alertname!~"Kube.*", severity=~"critical|page", team!=""`: {"team!='',\nseverity=~critical|page,\r\nalertname!~Kube.*"},
		`a=~"\\d{1,2}"`:                                            {"a=~`\\d{1,2}`", `a=~'\\d{1,2}'`},
		`a="it's; b's “own”"`:                                      {},
	} {
		for _, text := range append(texts, want) {
			assert.Equal(t, text, testenv.Must(ParseMatchers(text))(t).String(), want)
		}
	}
}

func TestMatchersThatAreAMistakeAreRefused(t *testing.T) {
	for want, texts := range map[string][]string{
		"is not a list of label matchers": {
			"critical", "severity: critical", "severity==critical", `severity="critical`, "{a=b", "a=b c=d", "a=b and c=d", "a=b; c=d",
			"a=b;", "a=“b", "a=b\u200b", `a=~"b\.c"`, `up{a="b"}`, "a=",
		},
		"regular expression that is not valid (missing argument to repetition operator)": {`a=~"*Down"`},
		"would match every alert":    {"{}", `ALERTS{alertstate="firing"}`},
		"only firing alerts hold":    {`alertstate="pending", a=b`},
		"has a matcher for __name__": {`{__name__="up", a="b"}`},
		"contradict each other":      {"a=b, a!=b"},
		`write severity=~"critical|page"`: {
			`severity="critical|page"`, "severity=critical, severity=page", `severity="critical,page"`,
			`severity=~"critical, page"`, `severity=~"critical | page"`, `severity="critical |page"`,
		},
		`write alertname=~"Etcd.*|Kube.*"`: {"alertname=~Kube.*, alertname=~Etcd.*"},
		`write alertname=~"Kube.*"`:        {`alertname="Kube.*"`},
		`write alertname!~"A|B"`:           {`alertname!="A|B"`, `alertname!~"A, B"`},
		`write team!~"web.*"`:              {`team!="web.*"`},
		"longer than the limit of 2 KiB;":  {"a=" + strings.Repeat("b", maxMatchers)},
	} {
		for _, text := range texts {
			if _, err := ParseMatchers(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%.50s: got %v, want an error with %q", text, err, want)
			}
		}
	}
}

func TestARegularExpressionIsAnchoredAndAMissingLabelIsEmpty(t *testing.T) {
	for text, want := range map[string]bool{
		`severity=~"crit"`: false, `severity=~"crit.*|page"`: true, `severity!~"crit"`: true,
		`team=""`: true, `team!="web"`: true, `team=~".+"`: false, `severity=critical, team=web`: false,
	} {
		assert.Equal(t, text, testenv.Must(ParseMatchers(text))(t).match(map[string]string{"severity": "critical"}), want)
	}
}
