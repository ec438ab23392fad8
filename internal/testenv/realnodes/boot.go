//go:build linux

package realnodes

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// killKubelet is the signal on which a node kills its kubelet. Its pods go on running.
const killKubelet = syscall.SIGUSR1

// nodeSpec is what a node has to know of itself. It also fills the templates in config/.
type nodeSpec struct {
	Name, Address, PodNetwork, ProviderID string
	// Labels are written as for the kubelet's --node-labels.
	Labels string
	// Dir has the node's configuration files and logs.
	Dir                                string
	Kubeconfig, CNIPlugins, PauseImage string
	// Images are the archives that the node loads before its kubelet starts.
	Images []string
}

// runNode is the first process of a node. It reads the nodeSpec from its standard input,
// where the cluster writes it once the node has a network interface. It returns only on failure.
func runNode(dir string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, killKubelet)

	var spec nodeSpec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return fmt.Errorf("read the node's description: %w", err)
	}
	if err := mountNode(dir); err != nil {
		return err
	}
	if err := spec.joinNetwork(); err != nil {
		return err
	}
	kubelet, err := spec.startDaemons()
	if err != nil {
		return err
	}
	go func() {
		<-signals
		_ = kubelet.Kill()
	}()

	// The first process inherits containerd's shims, and has to collect every child that exits.
	for {
		if _, err := unix.Wait4(-1, nil, 0, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for the node's processes: %w", err)
		}
	}
}

func (s nodeSpec) joinNetwork() error {
	return errors.Join(
		unix.Sethostname([]byte(s.Name)),
		ip("address add %s/24 dev eth0", s.Address),
		ip("link set eth0 up"),
		ip("route add default via %s", bridgeAddress),
		startRouting(),
	)
}

func (s nodeSpec) startDaemons() (kubelet *os.Process, err error) {
	if _, err := s.start("containerd", "--config", s.path("containerd.toml")); err != nil {
		return nil, err
	}
	for _, archive := range s.Images {
		// ctr waits for containerd to listen.
		if err := run("ctr", "--connect-timeout=90s", "--namespace=k8s.io", "images", "import", archive); err != nil {
			return nil, err
		}
	}
	if _, err := s.start("kube-proxy", "--config", s.path("kube-proxy.yaml")); err != nil {
		return nil, err
	}
	return s.start("kubelet", "--config", s.path("kubelet.yaml"), "--kubeconfig", s.Kubeconfig, "--node-ip", s.Address, "--node-labels", s.Labels)
}

func (s nodeSpec) path(name string) string { return filepath.Join(s.Dir, name) }

// start starts a daemon that writes to the node's log directory.
func (s nodeSpec) start(program string, args ...string) (*os.Process, error) {
	log, err := os.Create(s.path("log/" + program + ".log"))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	err = cmd.Start()
	return cmd.Process, errors.Join(err, log.Close())
}
