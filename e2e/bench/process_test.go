package bench

import (
	"bytes"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/asg"
	"node-recycler/internal/testenv/helm"
)

// sampleEvery is how often memory is read. Linux keeps no peak of anonymous
// memory alone, and Go takes far longer than this to give a page back.
const sampleEvery = 5 * time.Millisecond

var otherBinary = flag.String("binary", "", "measure this `program`, and build none")

var built struct{ dir, path string }

// binary builds the product as a release is built, once.
func binary(b *testing.B) string {
	b.Helper()
	if *otherBinary != "" {
		return *otherBinary
	}
	if built.path == "" {
		built.dir = testenv.Must(os.MkdirTemp("", "bench-"))(b)
		path := filepath.Join(built.dir, "node-recycler")
		build := exec.Command("go", "build", "-trimpath", "-ldflags", "-s -w", "-o", path, "node-recycler")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			b.Fatalf("go build: %v: %s", err, out)
		}
		built.path = path
	}
	return built.path
}

// process is a running controller or agent.
type process struct {
	started time.Time
	address string
	pid     int
	stop    func()
	peak    atomic.Int64 // of anonymous memory, in bytes
}

// start runs one of the chart's pods, with only its own environment and env.
func start(b *testing.B, pod helm.Container, env ...string) *process {
	b.Helper()
	p := &process{address: freeAddress(b)}
	cmd := exec.Command(binary(b), pod.Args...)
	cmd.Env = slices.Concat(pod.Environ(), asg.Fence(), []string{"GCE_METADATA_HOST=127.0.0.1:1", "METRICS_LISTEN_ADDRESS=" + p.address}, env)
	log := testenv.Must(os.Create(filepath.Join(b.TempDir(), "log")))(b)
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log

	p.started = time.Now()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	p.pid = cmd.Process.Pid
	var sampling sync.WaitGroup
	sampling.Go(p.sample)
	p.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if err := cmd.Wait(); err != nil {
			b.Errorf("the process ended badly: %v", err)
		}
		sampling.Wait()
	})
	b.Cleanup(func() {
		if p.stop(); b.Failed() {
			text, _ := os.ReadFile(log.Name())
			b.Logf("the log of %v ends:\n%s", cmd.Args, text[max(0, len(text)-4000):])
		}
	})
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
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.pid))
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
	stat := string(testenv.Must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.pid)))(b))
	afterName := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	user, system := testenv.Must(strconv.Atoi(afterName[11]))(b), testenv.Must(strconv.Atoi(afterName[12]))(b)
	return time.Duration(user+system) * tick
}

// get reports whether a page is served, and reads it to its end.
func (p *process) get(path string) bool {
	response, err := http.Get("http://" + p.address + path)
	if err != nil {
		return false
	}
	defer func() { _ = response.Body.Close() }()
	_, err = io.Copy(io.Discard, response.Body)
	return err == nil && response.StatusCode == http.StatusOK
}

func (p *process) visit(b *testing.B, paths ...string) {
	b.Helper()
	for _, path := range paths {
		if !p.get(path) {
			b.Fatalf("%s is not served", path)
		}
	}
}

func (p *process) awaitReady(b *testing.B) {
	b.Helper()
	testenv.Eventually(b, "the process to be ready", func() bool { return p.get("/readyz") })
}

func freeAddress(b *testing.B) string {
	b.Helper()
	listener := testenv.Must(net.Listen("tcp", "127.0.0.1:0"))(b)
	defer func() { _ = listener.Close() }()
	return listener.Addr().String()
}
