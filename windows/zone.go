package windows

import (
	"fmt"
	"strings"
	"time"
	_ "time/tzdata" // a container image often has no zone files
	"unicode"
)

const maxZoneName = 64

// period is a range of instants in which a zone's offset does not change.
type period struct {
	interval
	offset int64 // the wall clock minus UTC
}

// periods splits within at the clock changes of loc.
func periods(loc *time.Location, within interval) []period {
	var out []period
	for at := within.start; at < within.end; {
		t := time.Unix(at, 0).In(loc)
		_, offset := t.Zone()
		end := within.end
		if _, change := t.ZoneBounds(); !change.IsZero() {
			end = change.Unix()
		}
		if end <= at {
			// Past a zone's table of changes, ZoneBounds takes every year to
			// have 365 days: on the 366th it returns an end in the past.
			end = midnight(at) + day
		}
		end = min(end, within.end)
		out = append(out, period{interval{at, end}, int64(offset)})
		at = end
	}
	return out
}

func parseZone(typed string) (*time.Location, error) {
	const example = `write an IANA name, such as "Europe/Amsterdam", "America/New_York" or "UTC"`
	if len(typed) > 4*maxZoneName {
		return nil, fmt.Errorf("%s is too long for a time zone; %s", quote(typed), example)
	}
	src := newSource(typed).trim()
	name := strings.Join(strings.Fields(strings.ReplaceAll(src.folded(), "/", " / ")), "_")
	name = strings.ReplaceAll(name, "_/_", "/")

	switch name {
	case "", "utc", "z":
		return time.UTC, nil
	case "local", "localtime", "posixrules", "factory":
		return nil, src.refuse("would differ from one machine to the next; %s", example)
	case "est", "mst":
		// The database has these two as fixed offsets, but most people who type them expect summer time.
		return nil, src.refuse("does not say whether summer time applies; %s", example)
	}
	if loc := findZone(name); loc != nil {
		return loc, nil
	}
	if offset := strings.TrimLeft(name, "utcgm_"); strings.HasPrefix(offset, "+") || strings.HasPrefix(offset, "-") {
		return nil, src.refuse("is an offset, which says nothing of summer time; %s", example)
	}
	city := name[strings.LastIndex(name, "/")+1:]
	for _, area := range []string{"europe", "america", "asia", "africa", "australia", "pacific", "atlantic", "indian"} {
		if loc := findZone(area + "/" + city); loc != nil {
			return nil, src.refuse("is not a time zone; did you mean %q?", loc)
		}
	}
	return nil, src.refuse("is not a time zone; %s", example)
}

// findZone loads a zone by its name in lower case. The database cannot be
// listed, so this tries the ways in which its names are capitalised.
func findZone(name string) *time.Location {
	area, place, found := strings.Cut(name, "/")
	if len(name) > maxZoneName || strings.ContainsAny(name, `.\`) {
		return nil
	}
	spellings := []string{capitalise(name), strings.ToUpper(name)}
	if found {
		spellings = append(spellings, capitalise(area)+"/"+strings.ToUpper(place), strings.ToUpper(area)+"/"+capitalise(place))
	}
	for _, s := range spellings {
		if loc, err := time.LoadLocation(s); err == nil {
			return loc
		}
	}
	return nil
}

func capitalise(name string) string {
	letters := []rune(name)
	for i, r := range letters {
		if i == 0 || !unicode.IsLetter(letters[i-1]) {
			letters[i] = unicode.ToUpper(r)
		}
	}
	return strings.NewReplacer(
		"_Of_", "_of_", "_Es_", "_es_", "-Au-", "-au-", "Knox_In", "Knox_IN", "Gb-", "GB-",
		"Mcmurdo", "McMurdo", "Dumontdurville", "DumontDUrville", "Comodrivadavia", "ComodRivadavia",
		"Denoronha", "DeNoronha", "Easterisland", "EasterIsland", "Bajanorte", "BajaNorte", "Bajasur", "BajaSur",
	).Replace(string(letters))
}
