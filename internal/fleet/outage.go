package fleet

import (
	"fmt"
	"slices"
	"strings"
)

// IsOutage reports whether the disruption's reason is ReasonWorkloadDown.
func (d Disruption) IsOutage() bool { return d.Reason == ReasonWorkloadDown }

// DescribeOutage returns a sentence about an outage, without a full stop.
func (d Disruption) DescribeOutage() string {
	switch {
	case d.Seconds > 0 && d.EndUnknown:
		return fmt.Sprintf("%s had no Ready pod for at least %d s, and was not seen to recover", d.Workload, d.Seconds)
	case d.Seconds > 0:
		return fmt.Sprintf("%s had no Ready pod for %d s", d.Workload, d.Seconds)
	case d.EndUnknown:
		return fmt.Sprintf("%s may have had no Ready pod, for a time that could not be observed", d.Workload)
	}
	return fmt.Sprintf("%s has not yet been seen with another Ready pod", d.Workload)
}

// Outages returns those of the outcome's disruptions that are outages.
func (o Outcome) Outages() []Disruption {
	return slices.DeleteFunc(slices.Clone(o.Disruptions), func(d Disruption) bool { return !d.IsOutage() })
}

// WithOutages returns the outcome with these outages in place of its own, in its disruptions and in its message.
func (o Outcome) WithOutages(outages []Disruption) Outcome {
	o.Message = strings.TrimSuffix(o.Message, describeOutages(o.Outages())) + describeOutages(outages)
	others := slices.DeleteFunc(slices.Clone(o.Disruptions), Disruption.IsOutage)
	o.Disruptions = slices.Concat(others, outages)
	return o
}

// describeOutages returns the sentences that end the message of a result.
func describeOutages(outages []Disruption) string {
	var text strings.Builder
	for _, d := range outages[:min(len(outages), MaxDisruptions)] {
		text.WriteString(". " + d.DescribeOutage())
	}
	if len(outages) > MaxDisruptions {
		fmt.Fprintf(&text, `. "node-recycler history -o json" lists all %d outages`, len(outages))
	}
	return text.String()
}
