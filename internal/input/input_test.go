package input

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"
)

func TestDuration(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"300": 5 * time.Minute, "0": 0, "010": 10 * time.Second, "0.5": 500 * time.Millisecond, "+5m": 5 * time.Minute,
		"7d": 7 * Day, "1d12h": 36 * time.Hour, "1w": 7 * Day, "1.5h": 90 * time.Minute, "1H30M": 90 * time.Minute,
		"1h 30m": 90 * time.Minute, "5 minutes": 5 * time.Minute, "250ms": 250 * time.Millisecond,
		` "300" `: 5 * time.Minute, "“5m”": 5 * time.Minute, "5m\r\n": 5 * time.Minute, "5\u00a0min": 5 * time.Minute,
	} {
		if got, err := Duration(text); got != want || err != nil {
			t.Errorf("Duration(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"": "not a duration", "m": "not a duration", "1h30": "not a duration", "5x": "not a duration", "1,5h": "not a duration",
		"1e3": "not a duration", "NaN": "not a duration", "05:00": "not a duration", ".": "not a duration", "1mo": "not a duration",
		"-5m": "negative", "12M": "minutes or months", "99999999999999999999999d": "hundred years",
	} {
		if got, err := Duration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Duration(%q) = %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

func TestAFormattedDurationReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Range(0, int64(400*Day/time.Millisecond)).Draw(t, "ms")) * time.Millisecond
		if got, err := Duration(FormatDuration(want)); got != want || err != nil {
			t.Fatalf("%v is written %q, which reads as %v, %v", want, FormatDuration(want), got, err)
		}
	})
}

func TestTime(t *testing.T) {
	now := time.Date(2027, 3, 3, 23, 30, 0, 0, time.UTC) // already Thursday in Amsterdam
	for _, c := range []struct{ zone, text, want string }{
		{"Europe/Amsterdam", "now", "2027-03-03T23:30:00Z"},
		{"Europe/Amsterdam", "+2h", "2027-03-04T01:30:00Z"},
		{"Europe/Amsterdam", "now - 1d", "2027-03-02T23:30:00Z"},
		{"Europe/Amsterdam", "2027-07-01T10:00:00Z", "2027-07-01T10:00:00Z"},
		{"Europe/Amsterdam", "2027-07-01t10:00:00.250-04:00", "2027-07-01T14:00:00Z"},
		{"Europe/Amsterdam", "2027-07-01 10:00 UTC", "2027-07-01T10:00:00Z"},
		{"Europe/Amsterdam", "2027-07-01 10:00:00 +0300", "2027-07-01T07:00:00Z"},
		{"Europe/Amsterdam", " '2027-07-01  10:00' ", "2027-07-01T08:00:00Z"},
		{"Europe/Amsterdam", "2027/7/1", "2027-06-30T22:00:00Z"},
		{"Europe/Amsterdam", "2027-07-01 24:00", "2027-07-01T22:00:00Z"},
		{"Europe/Amsterdam", "9:15", "2027-03-04T08:15:00Z"},
		{"Europe/Amsterdam", "today", "2027-03-03T23:00:00Z"},
		{"Europe/Amsterdam", "tomorrow 3 pm", "2027-03-05T14:00:00Z"},
		{"Europe/Amsterdam", "Thu", "2027-03-03T23:00:00Z"},
		{"Europe/Amsterdam", "saturday 03:00", "2027-03-06T02:00:00Z"},
		{"America/Santiago", "2027-09-05", "2027-09-05T04:00:00Z"}, // a day with no midnight
		{"Europe/Amsterdam", "2027-03-28 02:30", "is skipped"},
		{"Europe/Amsterdam", "2027-10-31 02:30", "write 2027-10-31T02:30:00+02:00 or 2027-10-31T02:30:00+01:00"},
		{"UTC", "01/02/2027", "is not a time"},
		{"UTC", "2027-02-30", "is not a time"},
		{"UTC", "2027-07-01 10:00 CET", "is not a time"},
		{"UTC", "", "is not a time"},
		{"UTC", "0001-01-01", "1970 to 2200"},
	} {
		loc, err := time.LoadLocation(c.zone)
		if err != nil {
			t.Fatal(err)
		}
		parsed, err := Time(c.text, now, loc)
		got := parsed.Format(time.RFC3339)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("Time(%q) in %s = %s; want %s", c.text, c.zone, got, c.want)
		}
	}
}

func TestReadText(t *testing.T) {
	for name, saved := range map[string]string{
		"UTF-8":        "aé\nb",
		"BOM and CRLF": "\xef\xbb\xbfaé\r\nb",
		"CR":           "aé\rb",
		"UTF-16LE":     "\xff\xfea\x00\xe9\x00\r\x00\n\x00b\x00",
		"UTF-16BE":     "\xfe\xff\x00a\x00\xe9\x00\n\x00b",
	} {
		if got, err := ReadText(strings.NewReader(saved), 1<<10); string(got) != "aé\nb" || err != nil {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
	for _, mark := range []string{"", "\ufeff"} {
		if got, err := ReadText(strings.NewReader(mark+"é \xe9 é"), 1<<10); string(got) != "é \ufffd é" || err != nil {
			t.Errorf("a stray byte after the mark %q: got %q, %v", mark, got, err)
		}
	}
	for saved, want := range map[string]string{
		strings.Repeat("a", 1025): "larger than the limit",
		"\x1f\x8b\x08\x00\x00":    "not text",
		"a\x00\n\x00":             "UTF-16 with a byte order mark; save it as UTF-8",
	} {
		if _, err := ReadText(strings.NewReader(saved), 1<<10); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestNearest(t *testing.T) {
	known := []string{"maxAge", "minAge", "whitelistHours", "timezone"}
	for word, want := range map[string]string{"maxage": "maxAge", "mxAge": "maxAge", "whitelist": "whitelistHours", "timzeone": "timezone", "replicas": "", "": ""} {
		if got := Nearest(word, known); got != want {
			t.Errorf("Nearest(%q) = %q, want %q", word, got, want)
		}
	}
}
