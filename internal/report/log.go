package report

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"

	"node-recycler/internal/fleet"
)

// NewLogger returns a logger that writes one line for each entry, as JSON or as text.
func NewLogger(w io.Writer, json bool, level logrus.Level, version string) *logrus.Entry {
	log := logrus.New()
	log.SetOutput(w)
	log.SetLevel(level)
	if !json {
		log.SetFormatter(textFormatter{})
		return logrus.NewEntry(log)
	}
	log.SetFormatter(inUTC{&logrus.JSONFormatter{
		TimestampFormat:   "2006-01-02T15:04:05.000Z07:00",
		DisableHTMLEscape: true,
		FieldMap:          logrus.FieldMap{logrus.FieldKeyLevel: "severity", logrus.FieldKeyMsg: "message"},
	}})
	return log.WithFields(logrus.Fields{"app": app, "version": version})
}

type inUTC struct{ logrus.Formatter }

func (f inUTC) Format(e *logrus.Entry) ([]byte, error) {
	e.Time = e.Time.UTC()
	return f.Formatter.Format(e)
}

// textFormatter writes the time, the level, the message and then the fields.
type textFormatter struct{}

func (textFormatter) Format(e *logrus.Entry) ([]byte, error) {
	level := strings.ToUpper(e.Level.String())
	if e.Level == logrus.WarnLevel {
		level = "WARN"
	}
	line := fmt.Appendf(nil, "%s %-5s %s", rfc3339(e.Time), level, OneLine(strings.TrimRight(e.Message, "\n")))

	keys := slices.Sorted(maps.Keys(e.Data))
	if i := slices.Index(keys, "host"); i > 0 { // readers look for the node first
		keys = slices.Insert(slices.Delete(keys, i, i+1), 0, "host")
	}
	gap := "  "
	for _, key := range keys {
		line = fmt.Appendf(line, "%s%s=%s", gap, quoteIfNeeded(key), quoteIfNeeded(fmt.Sprint(e.Data[key])))
		gap = " "
	}
	return append(line, '\n'), nil
}

// quoteIfNeeded quotes text that is empty or contains a space, "=" or a special character.
func quoteIfNeeded(s string) string {
	quoted := strconv.Quote(s)
	if s == "" || len(quoted) != len(s)+2 || strings.ContainsAny(s, " =") {
		return quoted
	}
	return s
}

// LogEvent logs the Event's message unchanged, and its other values as fields.
func LogEvent(log *logrus.Entry, e fleet.Event) {
	level := logrus.InfoLevel
	switch {
	case e.Warning:
		level = logrus.WarnLevel
	case e.Reason == fleet.ReasonSkipped, e.Reason == fleet.ReasonEvictionPlanned:
		level = logrus.DebugLevel
	}
	fields := logrus.Fields{
		"host": nameOf(e.Node), "pool": poolOf(&e), "kind": string(e.Kind), "source": string(e.Source), "reason": string(e.Reason),
		"result": string(e.Result), "notice": e.NoticeID, "start": rfc3339(e.Start), "deadline": rfc3339(e.Deadline),
	}
	if e.Pod != nil {
		fields["pod"] = e.Pod.Key()
	}
	if e.Namespace != nil {
		fields["namespace"] = e.Namespace.Name
	}
	if len(e.Disruptions) == 1 {
		fields["pod"] = e.Disruptions[0].Pod
		fields["pdb"] = e.Disruptions[0].PDB
		if workload := e.Disruptions[0].Workload; workload.Name != "" {
			fields["workload"] = workload.String()
		}
	}
	maps.DeleteFunc(fields, func(_ string, value any) bool { return value == "" })
	if e.Took > 0 {
		fields["seconds"] = float64(e.Took.Milliseconds()) / 1000 // Seconds would give 3.3970000000000002.
	}
	if len(e.Pods) > 0 {
		fields["pods"] = len(e.Pods)
	}
	log.WithFields(fields).WithTime(e.Time).Log(level, e.Message)
}
