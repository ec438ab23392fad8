// Package kube is the controller's adapter to the Kubernetes API. It owns the
// caches of Nodes, Namespaces and workloads, the writes to Nodes, evictions, placeholders, Events, the lease and the
// controller's ConfigMap. It converts API objects and errors to the types of
// package fleet, and knows nothing of windows, plans or clouds.
package kube

import (
	"cmp"
	"fmt"
	"io"

	"github.com/sirupsen/logrus"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"

	"node-recycler/internal/fleet"
)

// Name is the name of the controller's ConfigMap and of its Lease.
const Name = "node-recycler"

// Options say how to reach the cluster. Each may be left out.
type Options struct {
	// Kubeconfig is a path or a list of paths. Without it, a pod uses its own
	// ServiceAccount, and anything else what kubectl would use.
	Kubeconfig string
	Context    string
	// Namespace holds the ConfigMap and the Lease. Without it, that is the pod's
	// namespace, or else the context's.
	Namespace string

	// PodName and PodNamespace are this process's own pod.
	PodName      string
	PodNamespace string

	Placeholders PlaceholderOptions

	Reader  Reader
	Observe func(fleet.Call)
	Log     logrus.FieldLogger
}

// Client talks to one API server. It is safe for concurrent use.
type Client struct {
	api  kubernetes.Interface
	core coreclient.CoreV1Interface // that of api
	// metadata reads objects without their spec and their status.
	metadata metadata.Interface

	host         string
	namespace    string
	podName      string
	podNamespace string
	placeholder  PlaceholderOptions
	reader       Reader
	observe      func(fleet.Call)
	log          logrus.FieldLogger
	lease        leaseTiming
	limiter      *limiter
	claims       *cache.LRUExpireCache // of claimAccess, by namespace/name
}

// Connect reads the credentials and returns a Client. It contacts nothing.
func Connect(o Options) (*Client, error) {
	c := &Client{
		podName:      o.PodName,
		podNamespace: o.PodNamespace,
		placeholder:  o.Placeholders,
		reader:       o.Reader,
		observe:      o.Observe,
		log:          o.Log,
		lease:        defaultLeaseTiming,
		limiter:      newLimiter(),
		claims:       cache.NewLRUExpireCache(rememberedClaims),
	}
	if c.observe == nil {
		c.observe = func(fleet.Call) {}
	}
	if c.log == nil {
		silent := logrus.New()
		silent.SetOutput(io.Discard)
		c.log = silent
	}
	routeKlog(c.log)

	config, home, err := loadConfig(o)
	if err != nil {
		return nil, err
	}
	c.namespace = cmp.Or(o.Namespace, c.podNamespace, home, "default")
	if len(validation.IsDNS1123Label(c.namespace)) > 0 {
		return nil, fmt.Errorf("%q is not a namespace's name: use up to 63 lower-case letters, digits and dashes", c.namespace)
	}

	config.UserAgent = Name
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	// client-go's rate limit would queue a preemption's evictions behind bulk
	// work, so our limiter bounds the requests in flight instead.
	config.QPS = -1
	c.host = config.Host
	c.api, err = kubernetes.NewForConfig(config)
	if err == nil {
		c.metadata, err = metadata.NewForConfig(config)
	}
	if err != nil {
		return nil, fmt.Errorf("the credentials for %s cannot be used: %w", c.host, err)
	}
	c.core = c.api.CoreV1()
	return c, nil
}

// Authorization is the client of the authorization API group. Make its requests with Do.
func (c *Client) Authorization() authorizationclient.AuthorizationV1Interface {
	return c.api.AuthorizationV1()
}

// Core is the client of the core API group. Make its requests with Do.
func (c *Client) Core() coreclient.CoreV1Interface { return c.core }

// Apps is the client of the apps API group. Make its requests with Do.
func (c *Client) Apps() appsclient.AppsV1Interface { return c.api.AppsV1() }

// Leases is the client of the Leases in the Client's namespace. Make its requests with Do.
func (c *Client) Leases() coordinationclient.LeaseInterface {
	return c.api.CoordinationV1().Leases(c.namespace)
}

// Host is the API server's address.
func (c *Client) Host() string { return c.host }

// Namespace is where the Client looks for the ConfigMap and the Lease.
func (c *Client) Namespace() string { return c.namespace }

// In returns a Client for another namespace. It shares the connection and the limiter.
func (c *Client) In(namespace string) *Client {
	other := *c
	other.namespace = namespace
	return &other
}

// WithReader returns a Client on the same connection that reads Nodes with r.
func (c *Client) WithReader(r Reader) *Client {
	other := *c
	other.reader = r
	return &other
}
