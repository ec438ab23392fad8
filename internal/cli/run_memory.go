package cli

import (
	"os"
	"runtime/debug"
)

// leanGC is how far, in percent, the heap may outgrow what is live. Nearly all
// that is live stays so (the SDKs' tables and the Node cache), and Go's own 100
// would keep as much again in garbage. docs/performance.md has the price in CPU.
const leanGC = 15

// keepMemoryLean suits the collector to a small pod, unless GOGC says otherwise.
func keepMemoryLean() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(leanGC)
	}
}
