package cli

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
)

// Nearly all that is live here stays so (the SDKs' tables and the Node cache), and
// Go's own GOGC of 100 would keep as much again in garbage. But each collection
// marks all of it, so we pay for a tight heap only when it is near its aim.
// GOMEMLIMIT would do that too, but past its limit it collects without pause.
const (
	// heapAim leaves the runtime's own 10 MB within 40 MB.
	heapAim = 30e6
	// How far, in percent, the heap may outgrow what is live.
	tightGC, roomyGC = 8, 25
)

var tuningGC sync.Once

// keepMemoryLean suits the collector to a small pod, unless GOGC says otherwise.
func keepMemoryLean() {
	if os.Getenv("GOGC") == "" {
		tuningGC.Do(func() { tuneGC(0) })
	}
}

// tuneGC sets the collector's pace now, and again after every collection.
func tuneGC(current int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := gcPercent(live[0].Value.Uint64())
	if percent != current { // setting it stops the world
		debug.SetGCPercent(percent)
	}
	runtime.AddCleanup(new(*byte), tuneGC, percent)
}

func gcPercent(live uint64) int {
	room := 100*heapAim/float64(max(live, 1)) - 100
	return int(min(max(room, tightGC), roomyGC))
}
