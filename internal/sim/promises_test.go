package sim

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// defaultSeeds is enough worlds for every check to be applied.
const defaultSeeds = 300

var (
	seeds    = flag.Uint64("seeds", defaultSeeds, "how many random worlds TestPromises plays")
	onlySeed = flag.Uint64("seed", 0, "play only this one, and print its events")
	actsDir  = flag.String("acts", "", "write the controller's acts in each world to a file in this directory")
)

// TestPromises runs random fleets, calendars and faults, and applies the checks in the
// files promise_*_test.go. With -v it prints how often each was applied and excused.
func TestPromises(t *testing.T) {
	var mu sync.Mutex
	total, played := tally{}, 0
	playAndCount := func(t *testing.T, seed uint64) {
		counts := tally{}
		// This runs last, after the checks that the world applies when its test ends.
		t.Cleanup(func() {
			mu.Lock()
			defer mu.Unlock()
			total.add(counts)
			played++
		})
		s, pools := randomWorld(t, seed)
		s.tally = counts
		if *actsDir != "" {
			defer s.writeActs(filepath.Join(*actsDir, strconv.FormatUint(seed, 10)))
		}
		s.playToTheEnd(pools)
	}
	// Parallel subtests would all stay in memory until the last has ended.
	var players sync.WaitGroup
	var last atomic.Uint64
	for range runtime.GOMAXPROCS(0) {
		players.Go(func() {
			for seed := last.Add(1); seed <= max(*seeds, *onlySeed); seed = last.Add(1) {
				if (*onlySeed == 0 || seed == *onlySeed) && !t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) { playAndCount(t, seed) }) {
					t.Errorf("replay with: go test ./internal/sim -run TestPromises -v -seed %d", seed)
				}
			}
		})
	}
	players.Wait()

	t.Logf("in %d worlds:\n%s", played, total)
	if played >= defaultSeeds {
		for _, name := range total.neverApplied() {
			t.Errorf("no world has checked that %s", name)
		}
	}
}

// These worlds have combinations of faults that the default seeds lack.
func TestPromisesInRareWorlds(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a drain begins after an assumed deadline":                         4289,
		"a Node goes between a new leader's first plan and its history":    7250,
		"a pod that was not drained has a request with no answer":          9449,
		"a local volume is marked disposable just before the plan is read": 708,
		"a StatefulSet's next pod has no node when a hook is completed":    4652,
		"a claim is marked disposable after a deletion with no answer":     1360,
		"a rollout stops a pod some time after its eviction has failed":    837,
		"pods become Ready on a VM whose deletion then fails":              9028,
		"a scale-down frees the quota for a copy":                          3228,
	} {
		t.Run(name, func(t *testing.T) {
			s, pools := randomWorld(t, seed)
			s.playToTheEnd(pools)
		})
	}
}

func (s *testWorld) playToTheEnd(pools []*Pool) {
	s.runTo(faultyPeriod)

	// Once the faults have stopped, every retirement has to finish.
	s.chooseFault, s.faults.failDeletions = nil, 0
	for _, pool := range pools {
		s.repairNodes(pool)
	}
	for _, v := range s.localVolumes {
		s.markDisposable(v)
	}
	s.runTo(faultyPeriod + 3*time.Hour)
	s.checkEverythingIsFinished()
	s.checkEachLossWasReported()
	s.checkExtraVMsAreRetired()
	s.checkForecasts()

	// A pause ends the work that is in progress, so nothing at all may be left after it.
	s.pause("", time.Time{})
	s.runTo(faultyPeriod + 4*time.Hour)
	s.checkNothingIsLeftBehind()
	s.checkEachOutcomeWasRecordedOnce()
}

// writeActs writes one line for each act, so that diff can compare two versions of the controller.
func (s *testWorld) writeActs(path string) {
	var text bytes.Buffer
	for _, a := range s.acts {
		_, _ = fmt.Fprintln(&text, monday.Add(a.at).Format("Mon 15:04:05.000"), a.what, a.node, a.pod, a.grace)
	}
	if err := os.WriteFile(path, text.Bytes(), 0o600); err != nil {
		s.t.Error(err)
	}
}

// checkAct applies the checks that are about one act, before it takes effect.
func (s *testWorld) checkAct(a act) {
	s.checkTiming(a)
	s.checkSoftHolds(a)
	s.checkBudgets(a)
	s.checkWorkloads(a)
	s.checkLocalData(a)
	s.checkTarget(a)
	s.checkGroupSize(a)
}
