package bench

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/internal/testenv/helm"
	"node-recycler/internal/testenv/rig"
)

// sampleEvery is how often memory is read. Linux keeps no peak of anonymous
// memory alone, and Go takes far longer than this to give a page back.
const sampleEvery = 5 * time.Millisecond

// process is a controller or an agent whose memory is being sampled.
type process struct {
	*rig.Process
	peak atomic.Int64 // of anonymous memory, in bytes
}

// start runs one of the chart's containers, and checks at the end that it stops cleanly.
func (c *cluster) start(container helm.Container, env ...string) *process {
	c.T.Helper()
	p := &process{Process: c.StartContainer(container, env...)}
	go p.sample()
	c.T.Cleanup(func() { assert.Equal(c.T, "the exit code", p.Stop().Code, 0) })
	return p
}

// sample follows the peak until the process has ended.
func (p *process) sample() {
	for now := p.anonymous(); now > 0; now = p.anonymous() {
		if now > p.peak.Load() {
			p.peak.Store(now)
		}
		time.Sleep(sampleEvery)
	}
}

// anonymous returns RssAnon in bytes, or 0 once the process has ended.
func (p *process) anonymous() int64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	_, rest, _ := bytes.Cut(status, []byte("RssAnon:"))
	figure, _, _ := bytes.Cut(rest, []byte("kB"))
	kB, _ := strconv.ParseInt(string(bytes.TrimSpace(figure)), 10, 64)
	return kB << 10
}

func (p *process) peakMB() float64 { return float64(p.peak.Load()) / 1e6 }
func (p *process) nowMB() float64  { return float64(p.anonymous()) / 1e6 }

// cpu returns the user and system time used so far.
func (p *process) cpu(b *testing.B) time.Duration {
	b.Helper()
	const tick = 10 * time.Millisecond // USER_HZ, which is fixed
	stat := string(testenv.Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.PID())))(b))
	afterName := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	user, system := testenv.Must(strconv.Atoi(afterName[11]))(b), testenv.Must(strconv.Atoi(afterName[12]))(b)
	return time.Duration(user+system) * tick
}

func (p *process) visit(b *testing.B, paths ...string) {
	b.Helper()
	for _, path := range paths {
		if status, _ := p.Get(path); status != http.StatusOK {
			b.Fatalf("%s returns status %d", path, status)
		}
	}
}
