package testenv

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// Only a test with real kubelets, which has a network namespace of its own, connects to these networks.
const (
	// ClusterNetwork has the addresses of all nodes, pods and Services.
	ClusterNetwork = "10.0.0.0/8"
	ServiceNetwork = "10.0.0.0/24"
)

// Options choose what runs besides etcd and kube-apiserver.
type Options struct {
	// Controllers are those for Deployments, StatefulSets, DaemonSets, Jobs, PDBs, EndpointSlices,
	// ResourceQuotas, ServiceAccounts and garbage collection. The node lifecycle controller does not run.
	Controllers bool
	Scheduler   bool
	// Audit keeps the log that Requests reads.
	Audit bool
	// NodeAddress prepares the control plane for real kubelets, which reach it at this address.
	// It then has the default controllers and admission plugins.
	NodeAddress string
}

// Cluster is a running control plane, with RBAC, Pod Security and admission
// policies on. Unless it is for real kubelets, pods need no ServiceAccount, and new Nodes get no taint.
type Cluster struct {
	// Admin may do anything, without a rate limit, as may Kubeconfig.
	Admin      kubernetes.Interface
	Kubeconfig string
	URL        string

	options   Options
	dir       string
	etcd      string
	ca        []byte
	processes []*Process
	// What is in etcd up to this revision, and in the audit log up to this
	// offset, is not the current test's.
	baseline    int64
	auditOffset int64
}

// Start starts a cluster for this test alone, or skips it as Need does.
func Start(t testing.TB, o Options) *Cluster {
	t.Helper()
	c := launch(t, o)
	t.Cleanup(c.stop)
	return c
}

func launch(t testing.TB, o Options) *Cluster {
	t.Helper()
	Need(t, "etcd", "kube-apiserver")
	if o.Controllers {
		Need(t, "kube-controller-manager")
	}
	if o.Scheduler {
		Need(t, "kube-scheduler")
	}
	for try := 1; ; try++ {
		c := &Cluster{options: o, dir: Must(os.MkdirTemp("", "testenv-"))(t)}
		err := c.start()
		if err == nil {
			return c
		}
		c.stop()
		// Another process may take a port between our finding and our using it.
		if try == 3 || !strings.Contains(err.Error(), "address already in use") {
			t.Fatal(err)
		}
	}
}

func (c *Cluster) start() error {
	ports, err := freePorts(3)
	if err != nil {
		return err
	}
	if err := c.startEtcd(ports[0], ports[1]); err != nil {
		return err
	}
	if err := c.startAPIServer(ports[2]); err != nil {
		return err
	}
	if c.baseline, err = c.revision(); err != nil {
		return err
	}
	client := []string{"--kubeconfig", c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"}
	if c.options.Scheduler {
		if _, err := c.run("kube-scheduler", client...); err != nil {
			return err
		}
	}
	if !c.options.Controllers {
		return nil
	}
	controllers := []string{"--controllers=deployment,replicaset,statefulset,daemonset,job,disruption,endpointslice,resourcequota,garbagecollector,serviceaccount,clusterrole-aggregation"}
	if c.options.NodeAddress != "" {
		controllers = []string{
			"--root-ca-file", c.path("apiserver.crt"), "--service-account-private-key-file", c.path("accounts.key"),
			"--flex-volume-plugin-dir", c.path("volume-plugins"),
			// The defaults are 5 s and 50 s.
			"--node-monitor-period=1s", "--node-monitor-grace-period=20s",
		}
	}
	p, err := c.run("kube-controller-manager", append(client, controllers...)...)
	if err != nil {
		return err
	}
	return p.awaitReady(func() bool {
		_, err := c.Admin.CoreV1().ServiceAccounts("default").Get(context.Background(), "default", metav1.GetOptions{})
		return err == nil
	})
}

func (c *Cluster) run(name string, args ...string) (*Process, error) {
	// The control planes use a third of the tests' CPU time, and less with fewer garbage collections.
	env := []string{"GOGC=300"}
	if c.options.NodeAddress != "" {
		env = append(env, "NO_PROXY="+ClusterNetwork)
	}
	p, err := StartProcess(Command(env, name, args...))
	if err == nil {
		c.processes = append(c.processes, p)
	}
	return p, err
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) startEtcd(clientPort, peerPort int) error {
	c.etcd = loopback("http", clientPort)
	peer := loopback("http", peerPort)
	p, err := c.run("etcd", "--data-dir", c.path("etcd"), "--unsafe-no-fsync", "--log-level=error",
		"--listen-client-urls", c.etcd, "--advertise-client-urls", c.etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	if err != nil {
		return err
	}
	return p.awaitReady(func() bool {
		_, err := c.revision()
		return err == nil
	})
}

func (c *Cluster) startAPIServer(port int) error {
	token := rand.Text()
	if err := c.writeSecrets(token); err != nil {
		return err
	}
	address := cmp.Or(c.options.NodeAddress, "127.0.0.1")
	args := []string{
		"--etcd-servers", c.etcd, "--cert-dir", c.dir, "--secure-port", strconv.Itoa(port),
		"--bind-address", address, "--advertise-address", address,
		"--service-cluster-ip-range", ServiceNetwork, "--authorization-mode=RBAC", "--token-auth-file", c.path("tokens.csv"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file", c.path("accounts.key"), "--service-account-signing-key-file", c.path("accounts.key"),
		"--allow-privileged", "--profiling=false",
	}
	if c.options.NodeAddress == "" {
		args = append(args, "--endpoint-reconciler-type=none", "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition")
	} else {
		args = append(args, "--kubelet-preferred-address-types=InternalIP")
	}
	if c.options.Audit {
		if err := os.WriteFile(c.path("audit.yaml"), []byte(auditPolicy), 0o600); err != nil {
			return err
		}
		args = append(args, "--audit-policy-file", c.path("audit.yaml"), "--audit-log-path", c.path("audit.log"), "--audit-log-maxsize=10000")
	}
	p, err := c.run("kube-apiserver", args...)
	if err != nil {
		return err
	}

	c.URL, c.Kubeconfig = "https://"+net.JoinHostPort(address, strconv.Itoa(port)), c.path("admin.kubeconfig")
	if err := p.awaitReady(func() bool { return c.connect(token) == nil }); err != nil {
		return err
	}
	return writeKubeconfig(c.Kubeconfig, c.URL, c.ca, token, "")
}

func (c *Cluster) writeSecrets(token string) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(c.path("accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600),
		os.WriteFile(c.path("tokens.csv"), []byte(token+",admin,admin,system:masters\n"), 0o600),
	)
}

// connect succeeds once the API server is ready and has made its own objects.
func (c *Cluster) connect(token string) (err error) {
	if c.ca, err = os.ReadFile(c.path("apiserver.crt")); err != nil {
		return err
	}
	c.Admin, err = kubernetes.NewForConfig(&rest.Config{
		Host: c.URL, BearerToken: token, TLSClientConfig: rest.TLSClientConfig{CAData: c.ca}, QPS: -1,
		ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf}, WarningHandler: rest.NoWarnings{},
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if _, err := c.Admin.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).DoRaw(ctx); err != nil {
		return err
	}
	for _, name := range []string{"default", "kube-system", "kube-public", "kube-node-lease"} {
		if _, err := c.Admin.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) stop() {
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
	_ = os.RemoveAll(c.dir)
}
