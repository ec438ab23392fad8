package windows_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"node-recycler/windows"
)

// spellings maps a meaning to the ways it is typed.
var spellings = map[string][]string{
	"": {"", " ", `""`, "''", "\ufeff\r\n"},
	"every day, 09:00 to 17:00": {
		"09:00-17:00", "9:00 - 17:00", "09:00–17:00", "09:00 — 17:00", "09:00 − 17:00", "09:00‑17:00", "09:00 -- 17:00",
		"09:00~17:00", "09:00..17:00", "09:00 -> 17:00", "09:00 TO 17:00", "from 09:00 until 17:00", "09.00-17.00",
		"0900-1700", "9h-17h", "9h00-17h00", "09:00:00-17:00:00", "9am-5pm", "9 AM to 5 PM", "9:00 a.m. - 5:00 p.m.",
		"9:00\u202fAM\u2009–\u20095:00\u202fPM", "9am-17:00", "'09:00-17:00'", "“09:00-17:00”", "`09:00-17:00`",
		"\ufeff09:00\u00a0-\u00a017:00\r\n", "09:00-\u200b17:00", "\t09:00-17:00,", ",09:00-17:00;;", "０９：００～１７：００",
		"daily 09:00-17:00", "every day from 9am to 5pm", "09:00-17:00 daily", "Mon-Sun 09:00-17:00",
		"# office hours\n09:00-17:00 # but; not later", `"09:00-17:00" # quoted`,
	},
	"every day, 00:00 to 12:00":                    {"12am-12pm", "midnight to noon", "12 midnight - 12 noon", "0:00-12:00", "24:00-12:00"},
	"every day, 12:00 to 24:00":                    {"12pm-12am", "noon-midnight", "12:00-00:00", "12:00-0:00", "12:00-24:00"},
	"every day, 00:30 to 12:30":                    {"12:30am-12:30pm"},
	"every day, 22:00 to 06:00 the next day":       {"22:00-06:00", "22:00-6:00", "10pm-6am", "2200-0600"},
	"every day, 09:00 to 05:00 the next day":       {"09:00-05:00", "9am-5am"},
	"every day, 09:00:30 to 23:59:59":              {"09:00:30-23:59:59"},
	"every day, 09:00 to 12:00 and 13:00 to 18:00": {"09:00-12:00, 13:00-18:00", "09:00-12:00 13:00-18:00", "9am-noon and 1pm-6pm"},
	"every day, all day":                           {"00:00-24:00", "always", "24/7", "all day", "Mon-Fri, Sat, Sun", "Tue-Mon"},
	"Monday through Friday, 09:00 to 17:00": {
		"Mon-Fri 09:00-17:00", "MONDAY to friday 09:00-17:00", "mo-fr 09:00-17:00", "Mon.–Fri. 09:00-17:00", "Mon-Fri: 09:00-17:00",
		"Mon-Fri, 09:00-17:00", "Mon - Fri - 09:00 - 17:00", "weekdays 9am-5pm", "every weekday from 9am to 5pm",
		"Mon, Tues, Weds, Thurs, Fri 09:00-17:00", "Mon..Fri 09:00-17:00", "Mon thru Fri 09:00-17:00",
	},
	"Saturday and Sunday, all day":   {"Sat, Sun", "Sat Sun", "Sat-Sun", "sun & sat", "on Saturdays and Sundays", "weekends", "Sat,Sun all day"},
	"Friday through Monday, all day": {"Fri-Mon", "Mon, Fri, weekend"},
	"Monday, 09:00 to 12:00 | Tuesday, 13:00 to 18:00": {
		"Mon 09:00-12:00; Tue 13:00-18:00", "Mon 09:00-12:00, Tue 13:00-18:00", "Mon 09:00-12:00 Tue 13:00-18:00",
		"Mon 09:00-12:00,\r\nTue 13:00-18:00\r\n", `"Mon 09:00-12:00"; "Tue 13:00-18:00"`, "Mon - 09:00-12:00\rTue - 13:00-18:00",
	},
	"every day, 22:00 to 06:00 the next day | Saturday, all day": {"22:00-06:00; Sat", "22:00-06:00, Sat"},
	"Thu 24 Dec 2026 through Sat 2 Jan 2027, all day": {
		"2026-12-24..2027-01-02", "2026-12-24 - 2027-01-02", "2026-12-24-2027-01-02", "2026/12/24 to 2027/1/2", "2026.12.24 … 2027.01.02",
	},
	"Tue 29 Feb 2028, 08:00 to 12:00":                                  {"2028-02-29 08:00-12:00", "2028-02-29: 8am-noon", "2028-02-29..2028-02-29 08:00-12:00"},
	"Saturday and Sunday and Fri 25 Dec 2026, all day":                 {"Sat, Sun, 2026-12-25"},
	"Sat 1 Jan 2000 and Mon 3 Jan 2000, all day":                       {"2000-01-01, 2000-01-03"},
	"Saturday, all day | every day, for 1h from 00:00":                 {"Sat, cron(@daily) for 1h", "Sat; cron(0 0 * * ?) for 1 hour"},
	"day 1 of the month, for 1h30m from 02:00":                         {"cron(0 2 1 * *) for 90m", "CRON ( 0  2 1 * * ) FOR 1h 30m", `cron("0 2 1 * *") for 1.5 hours`, "cron(0 2 1 * *) for 5400"},
	"Sunday, for 7d from 00:00":                                        {"cron(0 0 * * 0) for 7d", "cron(0 0 * * 7) for 1w", "cron(0 0 * * 7-7) for 168h", "cron(0 0 * * 7-0) for 7d", "cron(@weekly) for 7 days"},
	"Friday through Monday, for 1h from 00:00":                         {"cron(0 0 * * fri-mon) for 1h", "cron(0 0 * * 5–1) for 1h", "cron(0 0 * * 5-7, Monday) for 1h"},
	"every day, for 1h from 03:00":                                     {"cron(0 3 * * 0-7) for 1h", "cron(0 3 * * 1-7) for 1h", "cron(*/60 3 */1 * *) for 1h"},
	"every day, for 1h from 00:00, 02:00 and 22:00":                    {"cron(0 22-2/2 * * *) for 1h"},
	"every day, for 1m from every minute of every hour":                {"cron(* * * * *) for 1m"},
	"day 1 and 15 of the month and also Monday, for 1h from 00:00":     {"cron(0 0 1,15 * 1) for 1h"},
	"every day in January, November and December, for 1h from 00:00":   {"cron(0 0 * nov-jan *) for 1h"},
	"every day, for 5m from minute 10, 30 and 50 of hour 9 through 17": {"cron(10/20 9-17 * * *) for 5m"},
}

func TestSpellings(t *testing.T) {
	for want, texts := range spellings {
		for _, text := range texts {
			t.Run(text, func(t *testing.T) {
				var meanings []string
				for _, r := range parse(t, text, "", "").Rules() {
					meanings = append(meanings, r.Meaning)
				}
				if got := strings.Join(meanings, " | "); got != want {
					t.Errorf("read as %q, want %q", got, want)
				}
			})
		}
	}
}

func TestRulesKeepTheirListAndText(t *testing.T) {
	want := []windows.Rule{
		{List: "whitelist", Text: "MON–fri 9am to 5pm", Meaning: "Monday through Friday, 09:00 to 17:00"},
		{List: "whitelist", Text: "Sat", Meaning: "Saturday, all day"},
		{List: "blacklist", Text: "cron(@monthly) for 2h", Meaning: "day 1 of the month, for 2h from 00:00"},
	}
	got := parse(t, "\ufeff“MON–fri 9am to 5pm, Sat,”\r\n", "cron(@monthly) for 2h ;", "").Rules()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("rules (-want +got):\n%s", diff)
	}
}

func TestZoneSpellings(t *testing.T) {
	for typed, want := range map[string]string{
		"": "UTC", "utc": "UTC", "Z": "UTC", "gmt": "GMT", "cet": "CET", "est5edt": "EST5EDT", "us/eastern": "US/Eastern",
		"etc/gmt+2": "Etc/GMT+2", "\ufeff'Europe/Amsterdam' \r\n": "Europe/Amsterdam", "EUROPE / AMSTERDAM": "Europe/Amsterdam",
		"America/New York": "America/New_York", "america/port-au-prince": "America/Port-au-Prince",
		"africa/dar_es_salaam": "Africa/Dar_es_Salaam", "Antarctica/McMurdo": "Antarctica/McMurdo",
		"america/argentina/buenos_aires": "America/Argentina/Buenos_Aires",
	} {
		if got := parse(t, "", "", typed).Location().String(); got != want {
			t.Errorf("%q is %s, want %s", typed, got, want)
		}
	}
}

func TestRareOrPastOpeningsAreValid(t *testing.T) {
	for _, c := range [][2]string{
		{"", "never"},
		{"", "# 2026-12-24"},
		{"", "00:00-23:59"},
		{"1999-12-31", ""},
		{"2300-01-01", "Sat, Sun"},
		{"09:00-12:00", "2000-01-01..2099-12-31"},
		{"09:00-12:00; 2026-12-24", "08:00-13:00"},
		{"2026-12-24 22:00-02:00", "2026-12-24"},
		{"cron(0 0 29 2 *) for 1h", "Mon-Sat"}, // once in 28 years
		{"cron(0 0 30 2 mon) for 1h", ""},
	} {
		parse(t, c[0], c[1], "Europe/Amsterdam")
	}
}
