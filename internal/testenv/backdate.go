package testenv

import (
	"encoding/json"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type etcdPut struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// Backdate sets a Node's creation time. The API server does not allow that, so it
// writes to etcd, and overwrites any change that is made at the same time.
func (c *Cluster) Backdate(t testing.TB, name string, created time.Time) {
	t.Helper()
	nodes := c.Admin.CoreV1().Nodes()
	n := Must(nodes.Get(t.Context(), name, metav1.GetOptions{}))(t)
	n.APIVersion, n.Kind, n.ResourceVersion, n.CreationTimestamp = "v1", "Node", "", metav1.NewTime(created)
	Must(postToEtcd(c.etcd+"/v3/kv/put", etcdPut{[]byte("/registry/minions/" + name), Must(json.Marshal(n))(t)}))(t)
	Eventually(t, "the API server to show the new age", func() bool {
		cached, err := nodes.Get(t.Context(), name, metav1.GetOptions{ResourceVersion: "0"})
		return err == nil && cached.CreationTimestamp.Unix() == created.Unix()
	})
}
