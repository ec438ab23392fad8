//go:build linux

package realnodes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"node-recycler/internal/testenv"
)

const clockFormat = "15:04:05.000"

// LogLine is a line that a container has written.
type LogLine struct {
	Time                 time.Time
	Namespace, Pod, Text string
}

// podLogs keeps the log files of all containers open, because a kubelet deletes them with their pod.
type podLogs struct {
	mu    sync.Mutex
	files map[string]*os.File
}

func (l *podLogs) openNew() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.files == nil {
		l.files = map[string]*os.File{}
	}
	paths, _ := filepath.Glob(clusterDir + "/*/log/pods/*/*/*.log") // It fails only for a bad pattern.
	for _, path := range paths {
		if l.files[path] != nil {
			continue
		}
		if file, err := os.Open(path); err == nil {
			l.files[path] = file
		}
	}
}

// Logs returns what all containers have written so far, in order. Those that have gone are included.
func (c *Cluster) Logs() []LogLine {
	c.logs.openNew()
	c.logs.mu.Lock()
	defer c.logs.mu.Unlock()
	var lines []LogLine
	for path, file := range c.logs.files {
		// The path ends with NAMESPACE_POD_UID/CONTAINER/RESTARTS.log, and a line is "TIME STREAM TAG TEXT".
		pod := strings.Split(filepath.Base(filepath.Dir(filepath.Dir(path))), "_")
		for line := range strings.Lines(testenv.ContentOf(file)) {
			if fields := strings.SplitN(strings.TrimSpace(line), " ", 4); len(fields) == 4 {
				at, _ := time.Parse(time.RFC3339Nano, fields[0])
				lines = append(lines, LogLine{at, pod[0], pod[1], fields[3]})
			}
		}
	}
	slices.SortStableFunc(lines, func(a, b LogLine) int { return a.Time.Compare(b.Time) })
	return lines
}

// describe returns what a person needs to understand a failure.
func (c *Cluster) describe() string {
	var out strings.Builder
	for _, m := range c.allMachines() {
		fmt.Fprintf(&out, "--- VM %s at %s, running: %t\n%s", m.VM.Name, m.spec.Address, m.process.Running(), m.process.Stderr())
		for _, daemon := range []string{"containerd", "kube-proxy", "kubelet"} {
			log, _ := os.ReadFile(m.spec.path("log/" + daemon + ".log"))
			lines := slices.Collect(strings.Lines(string(log)))
			fmt.Fprintf(&out, "%s:\n%s", daemon, strings.Join(lines[max(0, len(lines)-5):], ""))
		}
	}
	state, _ := testenv.Output(c.Command("kubectl get nodes,pods -A -o wide; kubectl get events -A --field-selector type=Warning"))
	fmt.Fprintf(&out, "--- The cluster\n%s--- The containers' logs\n", state)
	for _, line := range c.Logs() {
		fmt.Fprintf(&out, "%s %s: %s\n", line.Time.Format(clockFormat), line.Pod, line.Text)
	}
	return out.String()
}
