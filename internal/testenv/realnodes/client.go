//go:build linux

package realnodes

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
)

const (
	// RequestsPerSecond is how many requests a Client sends to each Service, whether or not the earlier ones have been answered.
	RequestsPerSecond = 20
	requestInterval   = time.Second / RequestsPerSecond
	// requestTimeout is long, so that a busy machine fails no request.
	requestTimeout = 5 * time.Second
)

// Client sends requests to the Services of workloads, each on a new connection and with no retry.
type Client struct {
	c         *Cluster
	workloads []Workload
	stop      context.CancelFunc
	running   sync.WaitGroup

	mu       sync.Mutex
	requests []Requests
	// inARow is how many of the latest requests have succeeded.
	inARow int
}

// Requests is what a Client has seen of one workload.
type Requests struct {
	Workload string
	// Answered and Failed have the time at which each such request was sent, in order.
	Answered, Failed []time.Time
}

// LongestOutage returns the longest time in which no request was answered.
func (r Requests) LongestOutage() (longest time.Duration) {
	for i := 1; i < len(r.Answered); i++ {
		longest = max(longest, r.Answered[i].Sub(r.Answered[i-1])-requestInterval)
	}
	return longest
}

func (r Requests) String() string {
	text := fmt.Sprintf("%d of %d requests to %s failed", len(r.Failed), len(r.Failed)+len(r.Answered), r.Workload)
	if len(r.Failed) > 0 {
		text += fmt.Sprintf(", from %s to %s", r.Failed[0].Format(clockFormat), r.Failed[len(r.Failed)-1].Format(clockFormat))
	}
	return text
}

// startKubeProxy lets the test itself reach Services, as a client on a node that never goes.
// kube-proxy waits 30 s for its Node, so it gets one until it has started.
func (c *Cluster) startKubeProxy() {
	t := c.T
	t.Helper()
	spec := nodeSpec{Name: "client", Address: bridgeAddress, Kubeconfig: c.Kubeconfig, Dir: filepath.Join(clusterDir, "client")}
	c.Cluster.AddNodes(t, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: spec.Name},
		Status:     corev1.NodeStatus{Addresses: []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: spec.Address}}},
	})
	assert.NoError(t, spec.writeConfig())
	testenv.Must(spec.start("kube-proxy", "--config", spec.path("kube-proxy.yaml")))(t)
	c.Eventually("the client's kube-proxy to be healthy", func() bool { return Answers("http://127.0.0.1:10256/livez") })
	c.removeNode(spec.Name)
}

// StartClient waits until the Service of each workload answers, and then starts to count.
func (c *Cluster) StartClient(workloads ...Workload) *Client {
	t := c.T
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	client := &Client{c: c, workloads: workloads, stop: stop, requests: make([]Requests, len(workloads))}
	for i, w := range workloads {
		service := testenv.Must(c.Admin.CoreV1().Services(metav1.NamespaceDefault).Get(ctx, w.Name, metav1.GetOptions{}))(t)
		url, requests := appURL(service.Spec.ClusterIP), &client.requests[i]
		requests.Workload = w.Name
		c.Eventually("the Service "+w.Name+" to answer", func() bool { return Answers(url) })
		client.running.Go(func() {
			// A request that is late is still sent, so the count does not depend on the machine's load.
			for next := time.Now(); ctx.Err() == nil; next = next.Add(requestInterval) {
				time.Sleep(time.Until(next))
				client.running.Go(func() { client.send(url, requests) })
			}
		})
	}
	return client
}

func (cl *Client) send(url string, requests *Requests) {
	sent := time.Now()
	answered := Answers(url)
	cl.mu.Lock()
	defer cl.mu.Unlock()
	if answered {
		requests.Answered = append(requests.Answered, sent)
		cl.inARow++
	} else {
		requests.Failed = append(requests.Failed, sent)
		cl.inARow = 0
	}
}

// Stop waits until the workloads are Ready, and every request has been answered for a further 2 seconds.
// That is longer than kube-proxy takes to follow a change. It returns the counts in the order of the workloads.
func (cl *Client) Stop() []Requests {
	cl.c.T.Helper()
	cl.c.AwaitReady(cl.workloads...)
	cl.mu.Lock()
	cl.inARow = 0
	cl.mu.Unlock()
	cl.c.Eventually("every request to be answered", func() bool {
		cl.mu.Lock()
		defer cl.mu.Unlock()
		return cl.inARow >= 2*RequestsPerSecond*len(cl.workloads)
	})
	cl.stop()
	cl.running.Wait()
	for _, requests := range cl.requests {
		slices.SortFunc(requests.Answered, time.Time.Compare)
		slices.SortFunc(requests.Failed, time.Time.Compare)
		cl.c.T.Log(requests)
	}
	return cl.requests
}

var newConnections = &http.Client{Timeout: requestTimeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dialOnce}}

// dialOnce fails if the first packet of the connection got no answer. The kernel sends it again after a second,
// even if kube-proxy has rejected it, and that would hide the last second of each outage.
func dialOnce(ctx context.Context, network, address string) (net.Conn, error) {
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	var info *unix.TCPInfo
	socket, err := conn.(*net.TCPConn).SyscallConn()
	if err == nil {
		_ = socket.Control(func(fd uintptr) { info, _ = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) })
	}
	if info == nil || info.Total_retrans > 0 {
		return nil, errors.Join(errors.New("the first attempt to connect has failed"), conn.Close())
	}
	return conn, nil
}

// Answers reports whether one request, on a new connection, gets the status 200 in time.
func Answers(url string) bool {
	response, err := newConnections.Get(url)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
