package gce

import (
	"fmt"
	"net/http"
	"regexp"
	"time"
)

// operation is one accepted deletion, or one accepted change of a group.
type operation struct {
	name      string
	kind      string
	requestID string
	vm        VM // as it was before
	requested time.Time
	failure   *operationError
	due, done bool
	expired   bool
}

type operationError struct {
	Code    string `json:"code"`
	Message string `json:"message"`
}

// SetDeletionTime sets how long a deletion takes from now on.
func (c *Compute) SetDeletionTime(d time.Duration) { c.locked(func() { c.deletionTime = d }) }

// HoldOperations keeps deletions running, and their VMs STOPPING. A group's own
// operation is still DONE once it has scheduled the deletion.
func (c *Compute) HoldOperations() { c.locked(func() { c.held = true }) }

// ReleaseOperations lets deletions finish again.
func (c *Compute) ReleaseOperations() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.held = false
	for _, op := range c.operations {
		c.finish(op)
	}
}

// FailOperations makes operations that are accepted from now on end with this
// error and change nothing. An empty code ends that.
func (c *Compute) FailOperations(code, message string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = nil
	if code != "" {
		c.failure = &operationError{code, message}
	}
}

// ExpireOperations forgets all operations so far, and their request ids.
// Deletions that are under way still finish.
func (c *Compute) ExpireOperations() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, op := range c.operations {
		op.expired = true
	}
}

// IgnoreIDs makes the API find VMs by name alone, in case the real one does.
func (c *Compute) IgnoreIDs() { c.locked(func() { c.namesOnly = true }) }

// withRequestID wraps a method so that a request id that is sent again gets its first operation.
func (c *Compute) withRequestID(method func(*http.Request) reply) func(*http.Request) reply {
	return func(r *http.Request) reply {
		requestID := r.URL.Query().Get("requestId")
		if requestID == "" {
			return method(r)
		}
		isUUID, _ := regexp.MatchString(`(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`, requestID)
		if !isUUID || requestID == "00000000-0000-0000-0000-000000000000" {
			return failure(http.StatusBadRequest, "invalid", "Invalid value for field 'requestId': '"+requestID+"'.")
		}
		for _, op := range c.operations {
			if op.requestID == requestID && !op.expired {
				return success(op.wire())
			}
		}
		return method(r)
	}
}

func (c *Compute) newOperation(kind string, vm VM, requestID string) *operation {
	c.serial++
	op := &operation{
		name: fmt.Sprintf("operation-%d-%d", time.Now().UnixMilli(), c.serial), kind: kind,
		requestID: requestID, vm: vm, requested: time.Now(), failure: c.failure,
	}
	c.operations[op.name] = op
	return op
}

func (c *Compute) deleteInstance(r *http.Request) reply {
	vm := c.find(r)
	switch {
	case vm == nil:
		return notFound(r)
	case vm.Protected:
		return failure(http.StatusBadRequest, "invalidResourceUsage", "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'.")
	case vm.Status == "STOPPING":
		return failure(http.StatusBadRequest, "resourceNotReady", "The resource '"+resource(r)+"' is not ready")
	}
	op := c.newOperation("delete", *vm, r.URL.Query().Get("requestId"))
	c.startDeletion(op, vm)
	return success(op.wire())
}

func (c *Compute) startDeletion(op *operation, vm *VM) {
	if op.failure == nil {
		vm.Status = "STOPPING"
	}
	c.after(c.deletionTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		op.due = true
		c.finish(op)
	})
}

// finish ends an operation that is due. The caller must hold the lock.
func (c *Compute) finish(op *operation) {
	if c.held || !op.due || op.done {
		return
	}
	op.done = true
	if vm := c.vms[op.vm.Name]; op.failure == nil && (vm == nil || vm.ID != op.vm.ID) {
		op.failure = &operationError{"RESOURCE_NOT_FOUND", "The resource '" + op.vm.Name + "' was not found"}
	}
	if op.failure != nil {
		return
	}
	c.deletions = append(c.deletions, Deletion{op.vm, op.requestID, op.requested, time.Now(), c.leaving[op.vm.ID]})
	c.destroy(op.vm)
}

func (c *Compute) getOperation(r *http.Request) reply {
	op := c.operations[r.PathValue("name")]
	if op == nil || op.expired || !op.vm.isIn(r) {
		return notFound(r)
	}
	return success(op.wire())
}
