package bench

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/rig"
)

func TestMain(m *testing.M) {
	before := loadAverage()
	code := rig.Main(m)
	if len(table) > 0 {
		printTable(os.Stdout)
		fmt.Printf("\n%d cores, %s; load average %s before and %s after\n", runtime.NumCPU(), runtime.Version(), before, loadAverage())
	}
	os.Exit(code)
}

// unit is how a figure is written.
type unit struct {
	name     string
	decimals int
}

var (
	megabytes    = unit{"MB", 1}
	kilobytes    = unit{"kB", 0}
	seconds      = unit{"s", 2}
	milliseconds = unit{"ms", 1}
	millicores   = unit{"millicores", 1}
	times        = unit{"times", 2}
	count        = unit{"", 0}
)

// noTarget marks a figure that is there to explain the others, or to size a pod by.
const noTarget = -1

// row is a figure, and the most that it should be.
type row struct {
	measure       string
	value, target float64
	unit          unit
}

// table needs no lock, as benchmarks run one at a time.
var table []row

func record(b *testing.B, measure string, value, target float64, u unit) {
	b.ReportMetric(0, "ns/op") // The time per operation would be mostly set-up.
	table = append(table, row{measure, value, target, u})
}

func printTable(w io.Writer) {
	out := tabwriter.NewWriter(w, 0, 0, 1, ' ', 0)
	_, _ = fmt.Fprint(out, "\n| Measure\t| Measured\t| Target\t| Result\t|\n| ---\t| ---\t| ---\t| ---\t|\n")
	for _, r := range table {
		var target, result string
		if r.target != noTarget {
			target, result = "≤ "+r.unit.write(r.target, -1), "met"
			if r.value > r.target {
				result = "MISSED"
			}
		}
		_, _ = fmt.Fprintf(out, "| %s\t| %s\t| %s\t| %s\t|\n", r.measure, r.unit.write(r.value, r.unit.decimals), target, result)
	}
	_ = out.Flush()
}

func (u unit) write(value float64, decimals int) string {
	return strings.TrimSpace(strconv.FormatFloat(value, 'f', decimals, 64) + " " + u.name)
}

func loadAverage() string {
	text, _ := os.ReadFile("/proc/loadavg") // without it, every benchmark is skipped
	lastMinute, _, _ := strings.Cut(string(text), " ")
	return lastMinute
}

// since returns the seconds from start until the moment that arrives.
func since(b *testing.B, start time.Time, moment <-chan time.Time) float64 {
	b.Helper()
	return await(b, moment).Sub(start).Seconds()
}

func await(b *testing.B, moment <-chan time.Time) time.Time {
	b.Helper()
	const timeout = 4 * testenv.Patience
	select {
	case at, ok := <-moment:
		if !ok {
			b.Fatal("the benchmark's own watch has ended")
		}
		return at
	case <-time.After(timeout):
		b.Fatalf("timed out after %s", timeout)
		return time.Time{}
	}
}
