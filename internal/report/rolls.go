package report

import (
	"fmt"
	"time"

	"node-recycler/internal/input"
	"node-recycler/internal/plan"
)

// maxRolls is how many rolls the plan and the page describe. The JSON has them all.
const maxRolls = 5

// DescribeRolls returns a line for each of the first rolls, and one that counts the others.
func DescribeRolls(rolls []plan.Roll, zone *time.Location) (lines []string) {
	for _, roll := range rolls[:min(len(rolls), maxRolls)] {
		lines = append(lines, DescribeRoll(roll, zone))
	}
	if len(rolls) > maxRolls {
		lines = append(lines, fmt.Sprintf("The plan as JSON lists all %s rolls.", number(len(rolls))))
	}
	return lines
}

// DescribeRoll says how many nodes of a roll are left, and when it should end.
func DescribeRoll(roll plan.Roll, zone *time.Location) string {
	text := "The roll"
	if !roll.Request.At.IsZero() {
		text += " of " + input.FormatTime(roll.Request.At, zone)
	}
	if roll.Left == 1 {
		text += " has 1 node left"
	} else {
		text += " has " + number(roll.Left) + " nodes left"
	}
	if roll.Request.Gap > 0 {
		text += ", with a gap of " + input.FormatDuration(roll.Request.Gap)
	}
	switch {
	case !roll.Ends.IsZero():
		return text + ". It should end around " + input.FormatTime(roll.Ends, zone) + "."
	case roll.Held == 1:
		return text + ". Its end is not known, because 1 node is held for an unknown time."
	}
	return text + ". Its end is not known, because " + number(roll.Held) + " nodes are held for an unknown time."
}
