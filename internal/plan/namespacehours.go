package plan

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"node-recycler/internal/fleet"
	"node-recycler/windows"
)

// This file reads the avoid-hours of Namespaces, and is the part of Forecast that warns of those that are ignored.

const (
	// week is the most by which the hours of namespaces move a start.
	week = 7 * day
	// hoursAhead is how far ahead their rules are read. A start after that is moved once it has come nearer.
	hoursAhead = week + 2*day
	// maxWindowsPerDay limits the work for each node. It allows hours in each hour of the day.
	maxWindowsPerDay = 30
)

// namespaceHours are the rules of all Namespaces, as they were read in one hour. They are never changed.
type namespaceHours struct {
	list     []fleet.Namespace
	hour     time.Time
	byPolicy map[*Policy]*policyHours
	// invalid says, by namespace, why its rules cannot be read.
	invalid map[string]string
}

// policyHours are those rules for the nodes of one policy.
type policyHours struct {
	// outside has, by namespace, the starts whose drain ends before its hours begin. It lacks the namespaces that are ignored.
	outside map[string]allowedStarts
	// outsideAll are the windows that suit all of them, and that a node can stay in for several days.
	outsideAll allowedStarts
}

// current returns h if it is up to date, and otherwise reads the rules again. Both are nil if no Namespace has any.
func (h *namespaceHours) current(c *Cluster, list []fleet.Namespace, now time.Time) *namespaceHours {
	hour := now.Truncate(time.Hour)
	switch {
	case len(list) == 0:
		return nil
	case h != nil && h.hour.Equal(hour) && slices.Equal(h.list, list):
		return h
	}
	h = &namespaceHours{list: list, hour: hour, byPolicy: map[*Policy]*policyHours{}, invalid: map[string]string{}}
	for _, policy := range c.Settings.Policies() {
		h.byPolicy[policy] = h.read(policy, c.calendars.allowedStarts(policy.PreferredCalendar(), policy.DrainTimeout, now))
	}
	return h
}

func (h *namespaceHours) read(policy *Policy, preferred allowedStarts) *policyHours {
	hours, all := &policyHours{outside: map[string]allowedStarts{}}, preferred
	nextWeek := preferred.and(between(h.hour, h.hour.Add(week+time.Hour)))
	for _, namespace := range h.list {
		calendar, err := calendarOf(namespace, policy.Calendar.Location())
		if err != nil {
			h.invalid[namespace.Name] = err.Error()
			continue
		}
		from, to := h.hour.Add(-2*day), h.hour.Add(hoursAhead)
		outside := readCalendar(calendar, policy.DrainTimeout, from, to)
		if len(outside.intervals) > maxWindowsPerDay*int(to.Sub(from)/day) {
			h.invalid[namespace.Name] = fmt.Sprintf("it divides a day into more than %d windows. Join short hours into longer ones", maxWindowsPerDay)
			continue
		}
		if !nextWeek.empty() && nextWeek.and(outside).empty() {
			continue
		}
		outside.intervals = append(outside.intervals, interval{to, never})
		hours.outside[namespace.Name], all = outside, all.and(outside)
	}
	// Each day, a VM's best start comes this much earlier at most. In a short window, it would soon be recycled twice again.
	drift := policy.DrainTimeout + policy.SafetyMargin
	hours.outsideAll.intervals = slices.DeleteFunc(slices.Clone(all.intervals), func(s interval) bool { return s.last.Sub(s.first) < 4*drift })
	return hours
}

// rulesOf returns the annotation of a Namespace, or "".
func (h *namespaceHours) rulesOf(name string) string {
	i, found := slices.BinarySearchFunc(h.list, name, func(n fleet.Namespace, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return ""
	}
	return h.list[i].AvoidHours
}

// calendarOf returns all time except a Namespace's hours.
func calendarOf(namespace fleet.Namespace, zone *time.Location) (*windows.Calendar, error) {
	if namespace.Refused != "" {
		return nil, errors.New(namespace.Refused)
	}
	calendar, err := windows.Parse("", "", zone.String())
	if err == nil {
		calendar, err = calendar.Avoiding(namespace.AvoidHours)
	}
	if inSetting, ok := errors.AsType[*windows.SettingError](err); ok {
		return nil, inSetting.Err
	}
	return calendar, err
}

func namespacesAreBeingRead(s *Subject) *Hold {
	if s.Cluster.Namespaces.State != fleet.Reading {
		return nil
	}
	return &Hold{Why: "the avoid-hours of namespaces have not been read yet", Soft: true, Effect: DelaysBriefly}
}

// warnOfNamespaces warns of rules that cannot be read, and of those that leave no time in any pool or in one that has their pods.
func (f *forecaster) warnOfNamespaces() {
	if f.hours == nil {
		return
	}
	leavesNoTime := map[string]bool{}
	for _, n := range f.Nodes {
		for _, name := range n.namespaces {
			if _, used := f.hours.byPolicy[n.Policy].outside[name]; !used && n.Scope.Managed {
				leavesNoTime[name] = true
			}
		}
	}
	policies := slices.Collect(maps.Values(f.hours.byPolicy))
	for _, namespace := range f.hours.list {
		why := f.hours.invalid[namespace.Name]
		used := slices.ContainsFunc(policies, func(hours *policyHours) bool { return !hours.outside[namespace.Name].empty() })
		if why == "" && (!used || leavesNoTime[namespace.Name]) {
			why = "together with the operator's hours, it leaves no time for a retirement in the next 7 days. Shorten the hours, or ask your operator when nodes may be retired"
		}
		if why != "" {
			f.warn(Warning{Reason: fleet.ReasonAvoidHoursIgnored, Namespace: &namespace, Cause: namespace.AvoidHours + why,
				Message: "The annotation " + fleet.AvoidHoursAnnotation + " of namespace " + namespace.Name + " is ignored: " + why})
		}
	}
}
