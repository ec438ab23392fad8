package kube

import (
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr/funcr"
	"github.com/sirupsen/logrus"
	"k8s.io/klog/v2"
)

// klog has one logger for the process, which may be set only once.
var (
	klogOnce   sync.Once
	klogTarget atomic.Pointer[logrus.Entry]
)

// routeKlog sends client-go's log lines to our debug log. The failures that
// they describe are also returned to us as errors.
func routeKlog(log logrus.FieldLogger) {
	klogTarget.Store(log.WithField("library", "client-go"))
	klogOnce.Do(func() {
		klog.SetLogger(funcr.New(func(_, line string) { klogTarget.Load().Debug(line) }, funcr.Options{}))
	})
}
