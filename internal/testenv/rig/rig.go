// Package rig runs the built binary against a real control plane and a stand-in
// for Compute, under the chart's RBAC and on loopback only. It sees the binary
// from outside: of the product it knows only the formats in package fleet.
package rig

import (
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"node-recycler/internal/testenv"
	"node-recycler/internal/testenv/gce"
)

// Namespace is the controller's.
const Namespace = "ops"

// atOnce is how many tests run together, unless -parallel says otherwise. They
// mostly wait, but each needs an API server.
const atOnce = "6"

// Main is for TestMain: os.Exit(rig.Main(m)).
func Main(m *testing.M) int {
	_ = flag.Set("test.parallel", atOnce)
	flag.Parse()
	defer func() { _ = os.RemoveAll(buildDir) }()
	return testenv.Main(m)
}

// Options choose what a Rig has.
type Options struct {
	// Workloads adds the controller manager and the scheduler.
	Workloads bool
	// NoKubelet leaves pods as they were created, even once they are deleted.
	NoKubelet bool
	// NoAudit spares the API server the log that Requests and Writes read.
	NoAudit bool
	// NoAccount leaves out the ServiceAccount, for a test that installs the chart.
	NoAccount bool
}

// Rig is one test's cluster and cloud. All that it starts ends with the test.
type Rig struct {
	*testenv.Cluster
	Compute  *gce.Compute
	Kubelets *testenv.Kubelet
	// Account is a kubeconfig with the token of the chart's ServiceAccount.
	Account string

	t    testing.TB
	pods int
}

// New returns an empty cluster and an empty cloud. A VM that is deleted comes
// back, but its Node does not: see Rejoin.
func New(t testing.TB, o Options) *Rig {
	t.Helper()
	testenv.Need(t, "etcd", "kube-apiserver", "helm")
	Binary(t)
	r := &Rig{t: t}
	r.Cluster = testenv.Shared(t, testenv.Options{Controllers: o.Workloads, Scheduler: o.Workloads, Audit: !o.NoAudit})
	if !o.NoKubelet {
		r.Kubelets = r.Kubelet(t)
	}
	r.Compute = gce.NewCompute()
	t.Cleanup(r.Compute.Close)
	if !o.NoAccount {
		r.Account = r.AccountWithout("", "")
	}
	return r
}

// Eventually waits for a condition, and fails the test if it does not come.
func (r *Rig) Eventually(what string, done func() bool) {
	r.t.Helper()
	testenv.Eventually(r.t, what, done)
}

// Asked returns the requests that ServiceAccounts have made of the API server.
func (r *Rig) Asked() []testenv.Request {
	r.t.Helper()
	return slices.DeleteFunc(r.Requests(r.t), func(q testenv.Request) bool {
		return !strings.HasPrefix(q.User, "system:serviceaccount:")
	})
}

// Writes returns those of Asked that ask for a change to one of the resources,
// or to any if none is given.
func (r *Rig) Writes(resources ...string) []testenv.Request {
	r.t.Helper()
	return slices.DeleteFunc(r.Asked(), func(q testenv.Request) bool {
		return !q.Writes() || len(resources) > 0 && !slices.Contains(resources, q.Resource)
	})
}

// Deleted returns the names of the VMs that are really deleted, in order.
func (r *Rig) Deleted() []string {
	var names []string
	for _, d := range r.Compute.Deletions() {
		names = append(names, d.VM.Name)
	}
	return names
}

func (r *Rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}
