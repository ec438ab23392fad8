package input

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Time reads an instant: RFC 3339; or, on the wall clock of loc, a date, a day
// ("today", "tomorrow", "Sat"), a time of day, or either of the first two with
// a time of day; or "now", "+2h" or "-1d". A weekday is the next one, today
// included.
func Time(text string, now time.Time, loc *time.Location) (time.Time, error) {
	text = Trim(text)
	t, err := readTime(strings.ToUpper(strings.Join(strings.Fields(text), " ")), now.In(loc))
	if err == nil && (t.Year() < 1970 || t.Year() > 2200) {
		err = errors.New("is not in the years 1970 to 2200")
	}
	if err != nil {
		return time.Time{}, fmt.Errorf("%s %w", Quote(text), err)
	}
	return t.UTC(), nil
}

// IsFixedTime reports whether Time reads text as the same instant on any day, as it does "2027-03-01" but not "yesterday".
func IsFixedTime(text string, loc *time.Location) bool {
	someDay := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	first, err := Time(text, someDay, loc)
	second, _ := Time(text, someDay.AddDate(1, 0, 0), loc)
	return err == nil && first.Equal(second)
}

// FormatTime writes an instant for use in a sentence.
func FormatTime(t time.Time, loc *time.Location) string {
	return t.In(loc).Format("Mon 2 Jan 15:04 MST")
}

var errNoTime = errors.New(`is not a time; write it like "2027-03-01 22:00", "2027-03-01T21:00:00Z", "Sat 03:00", "tomorrow" or "+2h"`)

func readTime(text string, now time.Time) (time.Time, error) {
	if offset := strings.TrimSpace(strings.TrimPrefix(text, "NOW")); text == "NOW" {
		return now, nil
	} else if strings.HasPrefix(offset, "+") || strings.HasPrefix(offset, "-") {
		d, err := Duration(strings.ToLower(offset[1:]))
		if err != nil {
			return time.Time{}, errNoTime
		}
		if offset[0] == '-' {
			d = -d
		}
		return now.Add(d), nil
	}

	day, clock := cutDay(text, now)
	if clock == "" && text != "" {
		return startOfDay(day, now.Location()), nil
	}
	clock = strings.NewReplacer(" ", "", "UTC", "Z", "GMT", "Z").Replace(clock)
	if clock == "24:00" {
		return startOfDay(day.AddDate(0, 0, 1), now.Location()), nil
	}
	for _, layout := range []string{"15:04:05", "15:04", "3:04PM", "3PM"} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			t, err := time.Parse(time.DateOnly+" "+layout+zone, day.Format(time.DateOnly)+" "+clock)
			switch {
			case err != nil:
				continue
			case zone == "":
				return fromWallClock(t, now.Location())
			default:
				return t, nil
			}
		}
	}
	return time.Time{}, errNoTime
}

// cutDay returns the day that text starts with, or else today, as a date in UTC.
func cutDay(text string, now time.Time) (day time.Time, rest string) {
	today := time.Date(now.Year(), now.Month(), now.Day(), 0, 0, 0, 0, time.UTC)
	date, rest, _ := strings.Cut(strings.Replace(text, "T", " ", 1), " ")
	if day, err := time.Parse("2006-1-2", strings.ReplaceAll(date, "/", "-")); err == nil {
		if word, after, _ := strings.Cut(text, " "); word == date {
			rest = after
		}
		return day, rest
	}
	word, rest, _ := strings.Cut(text, " ")
	if i := slices.Index([]string{"YESTERDAY", "TODAY", "TOMORROW"}, word); i >= 0 {
		return today.AddDate(0, 0, i-1), rest
	}
	for i := range 7 {
		day := today.AddDate(0, 0, i)
		if len(word) >= 3 && strings.HasPrefix(strings.ToUpper(day.Weekday().String()), word) {
			return day, rest
		}
	}
	return today, text
}

// matchingInstants returns the instants at which the clocks of loc show the date and time of wall.
func matchingInstants(wall time.Time, loc *time.Location) []time.Time {
	var found []time.Time
	for _, near := range []time.Duration{-Day, Day} {
		_, offset := wall.Add(near).In(loc).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(loc)
		if _, actual := t.Zone(); actual == offset {
			found = append(found, t)
		}
	}
	return slices.CompactFunc(found, time.Time.Equal)
}

func fromWallClock(wall time.Time, loc *time.Location) (time.Time, error) {
	switch found := matchingInstants(wall, loc); len(found) {
	case 0:
		return time.Time{}, fmt.Errorf("is skipped when the clocks change in %s; choose another time", loc)
	case 1:
		return found[0], nil
	default:
		return time.Time{}, fmt.Errorf("comes twice in %s; write %s or %s", loc, found[0].Format(time.RFC3339), found[1].Format(time.RFC3339))
	}
}

// startOfDay returns the first instant of a day, which in some zones has no midnight.
func startOfDay(day time.Time, loc *time.Location) time.Time {
	for ; ; day = day.Add(30 * time.Minute) {
		if found := matchingInstants(day, loc); len(found) > 0 {
			return found[0]
		}
	}
}
