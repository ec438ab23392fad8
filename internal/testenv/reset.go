package testenv

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"testing"
	"time"

	"node-recycler/internal/testenv/assert"
)

// etcdBatch is the most that etcd takes in one transaction.
const etcdBatch = 128

// Reset removes every object made since the cluster started, and forgets the
// audit log. It works on etcd directly, so no finalizer or grace holds it up.
// Changes to the cluster's own objects, such as namespace "default", stay.
func (c *Cluster) Reset(t testing.TB) {
	t.Helper()
	assert.NoError(t, c.reset())
}

func (c *Cluster) reset() error {
	for _, p := range c.processes {
		if !p.Running() {
			return p.awaitReady(nil)
		}
	}
	var err error
	clean := await(func() bool {
		var keys [][]byte
		if keys, err = c.newKeys(); err != nil || len(keys) == 0 {
			return true
		}
		if err = c.deleteKeys(keys); err != nil {
			return true
		}
		if c.options.Controllers {
			// A controller that has not yet seen the deletion of a Deployment creates new pods.
			time.Sleep(100 * time.Millisecond)
		}
		return false
	})
	if !clean {
		return errors.New("something goes on creating objects")
	}
	if log, err := os.Stat(c.path("audit.log")); err == nil {
		c.auditOffset = log.Size()
	}
	return err
}

type etcdRange struct {
	Key          []byte `json:"key"`
	End          []byte `json:"range_end,omitempty"`
	KeysOnly     bool   `json:"keys_only,omitempty"`
	CreatedSince int64  `json:"min_create_revision,omitempty"`
}

type etcdDelete struct {
	Range etcdRange `json:"request_delete_range"`
}

type etcdTransaction struct {
	Success []etcdDelete `json:"success"`
}

type etcdReply struct {
	Header struct {
		Revision int64 `json:"revision,string"`
	} `json:"header"`
	Items []struct {
		Key []byte `json:"key"`
	} `json:"kvs"`
}

func (c *Cluster) revision() (int64, error) {
	reply, err := postToEtcd(c.etcd+"/v3/kv/range", etcdRange{Key: []byte("/")})
	return reply.Header.Revision, err
}

func (c *Cluster) newKeys() ([][]byte, error) {
	reply, err := postToEtcd(c.etcd+"/v3/kv/range", etcdRange{Key: []byte("/registry/"), End: []byte("/registry0"), KeysOnly: true, CreatedSince: c.baseline + 1})
	var keys [][]byte
	for _, item := range reply.Items {
		if !ownedByControlPlane(item.Key) {
			keys = append(keys, item.Key)
		}
	}
	return keys, err
}

// ownedByControlPlane reports whether the control plane itself creates this object after its start.
func ownedByControlPlane(key []byte) bool {
	return slices.ContainsFunc([]string{
		"leases/kube-system/apiserver-", "configmaps/kube-system/extension-apiserver-", "configmaps/kube-system/kube-apiserver-",
		"serviceaccounts/default/default", "serviceaccounts/kube-system/default",
		"serviceaccounts/kube-public/default", "serviceaccounts/kube-node-lease/default",
		"services/specs/default/kubernetes", "ipaddresses/10.0.0.1", "servicecidrs/", "ranges/",
	}, func(prefix string) bool { return bytes.HasPrefix(key, []byte("/registry/"+prefix)) })
}

func (c *Cluster) deleteKeys(keys [][]byte) error {
	for batch := range slices.Chunk(keys, etcdBatch) {
		var txn etcdTransaction
		for _, key := range batch {
			txn.Success = append(txn.Success, etcdDelete{etcdRange{Key: key}})
		}
		if _, err := postToEtcd(c.etcd+"/v3/kv/txn", txn); err != nil {
			return err
		}
	}
	return nil
}

func postToEtcd[T etcdRange | etcdTransaction | etcdPut](url string, question T) (reply etcdReply, err error) {
	body, err := json.Marshal(question)
	if err != nil {
		return reply, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return reply, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return reply, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("%s: %s", url, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&reply)
	return reply, err
}
