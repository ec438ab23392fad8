package gce

import (
	"fmt"
	"net/http"
	"regexp"
	"time"
)

// operation is one accepted deletion.
type operation struct {
	name      string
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

// SetOperationTime sets how long deletions take from now on.
func (c *Compute) SetOperationTime(d time.Duration) { c.locked(func() { c.operationTime = d }) }

// HoldOperations keeps deletions running, and their VMs STOPPING.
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

// FailOperations makes deletions that are accepted from now on end with this
// error and leave their VM running. An empty code ends that.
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

func (c *Compute) deleteInstance(r *http.Request) reply {
	requestID := r.URL.Query().Get("requestId")
	if requestID != "" {
		isUUID, _ := regexp.MatchString(`(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`, requestID)
		if !isUUID || requestID == "00000000-0000-0000-0000-000000000000" {
			return failure(http.StatusBadRequest, "invalid", "Invalid value for field 'requestId': '"+requestID+"'.")
		}
		for _, op := range c.operations {
			if op.requestID == requestID && !op.expired {
				return success(op.wire())
			}
		}
	}
	vm := c.find(r)
	switch {
	case vm == nil:
		return notFound(r)
	case vm.Protected:
		return failure(http.StatusBadRequest, "invalidResourceUsage", "Invalid resource usage: 'Resource cannot be deleted if it's protected against deletion.'.")
	case vm.Status == "STOPPING":
		return failure(http.StatusBadRequest, "resourceNotReady", "The resource '"+resource(r)+"' is not ready")
	}

	c.serial++
	op := &operation{name: fmt.Sprintf("operation-%d-%d", time.Now().UnixMilli(), c.serial), requestID: requestID, vm: *vm, requested: time.Now(), failure: c.failure}
	c.operations[op.name] = op
	if op.failure == nil {
		vm.Status = "STOPPING"
	}
	c.after(c.operationTime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		op.due = true
		c.finish(op)
	})
	return success(op.wire())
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
	delete(c.vms, op.vm.Name)
	c.deletions = append(c.deletions, Deletion{op.vm, op.requestID, op.requested, time.Now()})
	hook := c.onDelete
	c.after(0, func() {
		if hook != nil {
			hook(op.vm)
		}
		if op.vm.Group != "" {
			c.locked(func() { c.after(c.group(op.vm.Group).RebuildAfter, func() { c.rebuild(op.vm) }) })
		}
	})
}

func (c *Compute) getOperation(r *http.Request) reply {
	op := c.operations[r.PathValue("name")]
	if op == nil || op.expired || !op.vm.isIn(r) {
		return notFound(r)
	}
	return success(op.wire())
}
