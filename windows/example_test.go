package windows_test

import (
	"fmt"
	"log"
	"time"

	"node-recycler/windows"
)

func ExampleCalendar_Allowed() {
	cal, err := windows.Parse("Mon-Fri 21:00-05:00", "", "America/New_York")
	if err != nil {
		log.Fatal(err)
	}
	saturday := time.Date(2026, time.March, 14, 3, 0, 0, 0, cal.Location())
	fmt.Println(cal.Allowed(saturday)) // still Friday's night
	fmt.Println(cal.Allowed(saturday.AddDate(0, 0, 1)))
	// Output:
	// true
	// false
}

func ExampleCalendar_Spans() {
	cal, err := windows.Parse("22:00-02:00", "2026-12-25", "")
	if err != nil {
		log.Fatal(err)
	}
	from := time.Date(2026, time.December, 24, 12, 0, 0, 0, time.UTC)
	for _, s := range cal.Spans(from, from.AddDate(0, 0, 2)) {
		fmt.Println(s.Start.Format(time.DateTime), s.End.Sub(s.Start))
	}
	// Output:
	// 2026-12-24 22:00:00 2h0m0s
	// 2026-12-26 00:00:00 2h0m0s
}

func ExampleCalendar_Avoiding() {
	cal, err := windows.Parse("", "Mon-Fri 08:00-18:00", "")
	if err != nil {
		log.Fatal(err)
	}
	preferred, err := cal.Avoiding("2026-12-24..2027-01-02")
	if err != nil {
		log.Fatal(err)
	}
	night := time.Date(2026, time.December, 25, 3, 0, 0, 0, time.UTC)
	fmt.Println(cal.Allowed(night), preferred.Allowed(night))
	for _, r := range preferred.Rules() {
		fmt.Printf("%s: %s\n", r.List, r.Text)
	}
	// Output:
	// true false
	// blacklist: Mon-Fri 08:00-18:00
	// avoid: 2026-12-24..2027-01-02
}

func ExampleCalendar_Rules() {
	cal, err := windows.Parse("weekdays 10pm-6am", "cron(0 2 1 * *) for 4h", "")
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range cal.Rules() {
		fmt.Printf("%s: %s\n", r.List, r.Meaning)
	}
	// Output:
	// whitelist: Monday through Friday, 22:00 to 06:00 the next day
	// blacklist: day 1 of the month, for 4h from 02:00
}

func ExampleParse_ambiguous() {
	_, err := windows.Parse("Mon-Fri 9-5", "", "")
	fmt.Println(err)
	// Output:
	// WHITELIST_HOURS: "9-5" could end in the afternoon or the next morning; write "09:00-17:00" or "09:00-05:00"
}
