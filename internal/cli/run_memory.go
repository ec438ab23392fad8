package cli

import (
	"context"
	"os"
	"runtime/debug"
)

// leanGC is how far, in percent, the heap may outgrow what is live. Most of
// that is SDK tables and the Node cache, so Go's 100 would waste a third of the pod.
const leanGC = 25

func keepMemoryLean(context.Context) func() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(leanGC)
	}
	return func() {}
}
