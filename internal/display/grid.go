// Package display formats the text that both the commands and the demo print. It must not
// import a cloud's SDK or client-go, because the demo is built without them.
package display

import "time"

// GridCell is the time that one character stands for, where a day is drawn as a row.
const GridCell = 30 * time.Minute

// WallClockTime returns the time in UTC that has the same date and time of day as t.
func WallClockTime(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}
