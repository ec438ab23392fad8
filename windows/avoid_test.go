package windows_test

import (
	"strings"
	"testing"
	"time"
)

func TestAvoidingNothingGivesTheSameCalendar(t *testing.T) {
	cal := parse(t, "22:00-06:00", "", "")
	for _, hours := range []string{"", " none ", "never", "# later"} {
		if got, err := cal.Avoiding(hours); got != cal || err != nil {
			t.Errorf("%q: got %v, %v", hours, got, err)
		}
	}
}

func TestErrorsInAvoidedHoursNameTheirSetting(t *testing.T) {
	for hours, want := range map[string]string{
		"9-5":                    `AVOID_HOURS: "9-5" could end in the afternoon`,
		"2026-03-29 02:00-02:30": `AVOID_HOURS: "2026-03-29 02:00-02:30" could never open`,
	} {
		if _, err := parse(t, "", "", "Europe/Berlin").Avoiding(hours); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", hours, err, want)
		}
	}
}

func TestWarningsAboutAvoidedHours(t *testing.T) {
	for hours, want := range map[string]string{
		"Sat, Sun":         "", // avoided time is not a gap
		"2025-12-25":       "AVOID_HOURS: 2025-12-25 has passed",
		"09:00-17:00, Sat": `AVOID_HOURS: "Sat" follows hours`,
		"20:00-08:00":      `AVOID_HOURS: "20:00-08:00" leaves no time for a drain`,
		"22:00-05:57":      `AVOID_HOURS: "22:00-05:57" leaves no time for a drain`,
	} {
		preferred, err := parse(t, "22:00-06:00", "", "").Avoiding(hours)
		if err != nil {
			t.Fatal(err)
		}
		got := preferred.Warnings(at(t, "2026-03-02 09:00"), 5*time.Minute)
		if len(got) != min(len(want), 1) || want != "" && !strings.HasPrefix(got[0], want) {
			t.Errorf("%q: got %q, want %q", hours, got, want)
		}
	}
}
