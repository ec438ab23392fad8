package admin

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"node-recycler/internal/config"
	"node-recycler/internal/input"
	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/assert"
	"node-recycler/kube"
)

func TestMain(m *testing.M) { os.Exit(testenv.Main(m)) }

// cluster is a real API server.
type cluster struct {
	*testenv.Cluster
	t *testing.T
}

func newCluster(t *testing.T) cluster {
	return cluster{testenv.Shared(t, testenv.Options{Audit: true}), t}
}

// account returns the kubeconfig of a ServiceAccount that has only these rules.
func (c cluster) account(namespace, name string, rules []kube.Rule) string {
	granted := map[bool][]rbacv1.PolicyRule{}
	for _, r := range rules {
		granted[r.Local] = append(granted[r.Local], rbacv1.PolicyRule{
			Verbs: strings.Fields(r.Verb), APIGroups: []string{r.Group}, Resources: []string{r.Resource}, ResourceNames: strings.Fields(r.Name),
		})
	}
	c.Grant(c.t, namespace, name, granted[false], granted[true])
	return c.KubeconfigFor(c.t, namespace, name)
}

func (c cluster) connect(kubeconfig, namespace string) Client {
	client := testenv.Must(kube.Connect(kube.Options{Kubeconfig: kubeconfig, Namespace: namespace}))(c.t)
	return New(client)
}

// tryFind looks for the controller as a command with these flags does.
func (c cluster) tryFind(kubeconfig string, flags ...string) (*Installation, error) {
	cfg := settings(c.t, flags...)
	reader := func(cfg *config.Config) kube.Reader { return kube.Reader{Scope: cfg.Scope} }
	return c.connect(kubeconfig, cfg.Namespace).Find(c.t.Context(), cfg, reader)
}

func (c cluster) find(kubeconfig string, flags ...string) *Installation {
	c.t.Helper()
	return testenv.Must(c.tryFind(kubeconfig, flags...))(c.t)
}

// install creates the ConfigMap of a controller.
func (c cluster) install(namespace, settings string) {
	c.Namespace(c.t, namespace)
	assert.NoError(c.t, c.connect(c.Kubeconfig, namespace).PublishSettings(c.t.Context(), settings))
}

// lead creates a Lease that a leader has just renewed.
func (c cluster) lead(namespace string) {
	c.Namespace(c.t, namespace)
	testenv.Must(c.Admin.CoordinationV1().Leases(namespace).Create(c.t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: kube.Name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("pod_1"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{}))(c.t)
}

func settings(t *testing.T, args ...string) *config.Config {
	t.Helper()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	config.AddFlags(flags)
	assert.NoError(t, flags.Parse(args))
	return testenv.Must(config.Load(flags, func(string) string { return "" }))(t)
}

func TestFindLocatesTheControllerAndTakesItsSettings(t *testing.T) {
	c := newCluster(t)
	in := c.find(c.Kubeconfig)
	assert.Contains(t, fmt.Sprint(in.NotFound), "no node-recycler controller found in the cluster")
	assert.Equal(t, "installation without a controller", in.Config.Plan.Installation, "")

	c.install("ops", "minAge: 1h")
	in = c.find(c.Kubeconfig)
	assert.NoError(t, in.NotFound)
	assert.Equal(t, "installation", in.Config.Plan.Installation, "ops")
	assert.Equal(t, "MIN_AGE", in.Config.Plan.Default.MinAge, time.Hour)
	assert.Equal(t, "leaderless without a Lease", in.Leaderless(), false)
	c.lead("ops")
	assert.Equal(t, "leader", c.find(c.Kubeconfig).leader, "pod_1")

	c.install("default", "minAge: soon")
	_, err := c.tryFind(c.Kubeconfig)
	assert.Contains(t, fmt.Sprint(err), "in namespaces default, ops: choose one with -n")
	assert.Equal(t, "it is a mistake in the input", input.IsInvalid(err), true)
	assert.Contains(t, fmt.Sprint(c.find(c.Kubeconfig, "-n", "default").SettingsErr), `"soon"`)
	assert.Contains(t, fmt.Sprint(c.find(c.Kubeconfig, "-n", "typo").NotFound), `in namespace "typo"`)

	assert.Equal(t, "found without listing", c.find(c.account("ops", "controller", kube.Rules())).Config.Plan.Installation, "ops")
	assert.Contains(t, fmt.Sprint(c.find(c.KubeconfigFor(t, "web", "nobody")).NotFound), "name its namespace with -n")
}

func TestPollRetriesErrorsUntilItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reset := errors.New("connection reset")
		answers := []error{reset, nil}
		assert.NoError(t, poll(t.Context(), time.Minute, func(context.Context) (bool, error) {
			answer := answers[0]
			answers = answers[1:]
			return true, answer
		}))
		assert.Equal(t, "answers left", len(answers), 0)

		if err := poll(t.Context(), time.Minute, func(context.Context) (bool, error) { return false, reset }); !errors.Is(err, reset) {
			t.Errorf("a server that always fails gives %v", err)
		}
		err := poll(t.Context(), time.Minute, func(ctx context.Context) (bool, error) {
			<-ctx.Done()
			return false, ctx.Err()
		})
		if !errors.Is(err, errTimedOut) {
			t.Errorf("a server that never answers gives %v", err)
		}
	})
}
