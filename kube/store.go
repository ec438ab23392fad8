package kube

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"
)

// store holds trimmed copies of the objects of one resource. It takes watch
// events, lists and the replies to our own requests, in any order, and never
// replaces an object with an older version. So our own writes show at once,
// which they would not in an informer's store.
type store[T any] struct {
	// trim returns nil for an object that is not to be kept.
	trim func(metav1.Object) *T
	same func(a, b *T) bool
	// changed gets the new value, and the last one of an object that is gone or has a new index key. It is called
	// with no lock held, by whoever stored the change first, so it may come after the reply to our own write.
	changed func(*T)

	// indexKey, if it is set, returns the key under which find returns a value. With "", it is left out.
	indexKey func(*T) string

	mu      sync.RWMutex
	entries []entry[T] // sorted by key
	index   map[string][]*T
	// complete is the version up to which every change is known. Anything older,
	// such as a slow reply about an object that has since been deleted, is ignored.
	complete string
}

// An entry without a value is a tombstone: a reply has shown that the object is
// gone, and the watch has not yet reported that.
type entry[T any] struct {
	key          string
	value        *T
	uid, version string
}

func keyOf(o metav1.Object) string { return cache.MetaObjectToName(o).String() }

// older reports false for versions that cannot be compared, so that an object
// with such a version is stored in order of arrival.
func older(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return err == nil && order < 0
}

// search returns the place of a key in entries. The lock must be held.
func (s *store[T]) search(key string) (place int, found bool) {
	return slices.BinarySearchFunc(s.entries, key, func(e entry[T], key string) int { return strings.Compare(e.key, key) })
}

// entry returns the zero entry for a key that is not known.
func (s *store[T]) entry(key string) entry[T] {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if i, found := s.search(key); found {
		return s.entries[i]
	}
	return entry[T]{}
}

func (s *store[T]) get(key string) *T { return s.entry(key).value }

// values returns the values in the order of their keys. The slice is the caller's.
func (s *store[T]) values() []*T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	values := make([]*T, 0, len(s.entries))
	for _, e := range s.entries {
		if e.value != nil {
			values = append(values, e.value)
		}
	}
	return values
}

// find returns the values that have this index key, in no order. The slice is the caller's.
func (s *store[T]) find(indexKey string) []*T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.index[indexKey])
}

// indexKeys returns, sorted, the index keys that some value has.
func (s *store[T]) indexKeys() []string {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Sorted(maps.Keys(s.index))
}

// reindex replaces one value in the index. Either may be nil. The lock must be held.
func (s *store[T]) reindex(old, now *T) {
	if old != nil {
		key := s.indexKey(old)
		s.index[key] = slices.DeleteFunc(s.index[key], func(value *T) bool { return value == old })
		if len(s.index[key]) == 0 {
			delete(s.index, key)
		}
	}
	if now != nil && s.indexKey(now) != "" {
		key := s.indexKey(now)
		s.index[key] = append(s.index[key], now)
	}
}

// edit replaces a key's entry with the result of change, which is called with the lock held.
// The zero entry stands for none. It then calls changed if the value differs.
func (s *store[T]) edit(key string, change func(old entry[T]) entry[T]) {
	s.mu.Lock()
	var old entry[T]
	i, found := s.search(key)
	if found {
		old = s.entries[i]
	}
	now := change(old)
	switch {
	case found && now.key == "":
		s.entries = slices.Delete(s.entries, i, i+1)
	case found:
		s.entries[i] = now
	case now.key != "":
		s.entries = slices.Insert(s.entries, i, now)
	}
	moved := false
	if s.indexKey != nil {
		s.reindex(old.value, now.value)
		moved = old.value != nil && now.value != nil && s.indexKey(old.value) != s.indexKey(now.value)
	}
	s.mu.Unlock()
	if now.value != old.value && (now.value == nil || old.value == nil || !s.same(now.value, old.value)) {
		s.changed(cmp.Or(now.value, old.value))
	}
	if moved {
		s.changed(old.value)
	}
}

// put stores an object unless that version or a newer one is known, and returns it trimmed.
func (s *store[T]) put(o metav1.Object) *T {
	e := entry[T]{keyOf(o), s.trim(o), string(o.GetUID()), o.GetResourceVersion()}
	if e.value == nil {
		s.remove(e.key, e.version)
		return nil
	}
	s.edit(e.key, func(old entry[T]) entry[T] {
		gone := old.value == nil && old.uid == e.uid
		known := old.uid == e.uid && old.version == e.version
		if gone || known || older(e.version, old.version) || older(e.version, s.complete) {
			return old
		}
		return e
	})
	return e.value
}

// tombstone records a reply that says that the object with this UID is gone.
func (s *store[T]) tombstone(key, uid string) {
	s.edit(key, func(e entry[T]) entry[T] {
		if e.uid == uid {
			e.value = nil
		}
		return e
	})
}

// remove records that there was no such object at this version.
func (s *store[T]) remove(key, version string) {
	s.edit(key, func(old entry[T]) entry[T] {
		if older(version, old.version) {
			return old
		}
		return entry[T]{}
	})
}

// advance records that every change up to this version is known. It returns the
// latest such version.
func (s *store[T]) advance(version string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if version != "" && !older(version, s.complete) {
		s.complete = version
	}
	return s.complete
}

// finishList removes the objects that a list at this version did not have.
func (s *store[T]) finishList(listed map[string]bool, version string) {
	s.advance(version)
	s.mu.RLock()
	entries := slices.Clone(s.entries)
	s.mu.RUnlock()
	for _, e := range entries {
		if !listed[e.key] {
			s.remove(e.key, version)
		}
	}
}

// forgetVersions lets older versions in again, after etcd has been restored from a backup.
func (s *store[T]) forgetVersions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complete = ""
	for i, e := range s.entries {
		s.entries[i] = entry[T]{key: e.key, value: e.value}
	}
}

// Add, Update, Delete, Replace and Resync are called by the reflector. Replace
// has nothing to do, because watcher.list stores each page as it arrives.

func (s *store[T]) Add(object any) error { return s.Update(object) }

func (s *store[T]) Update(object any) error {
	o := object.(metav1.Object)
	s.put(o)
	s.advance(o.GetResourceVersion())
	return nil
}

func (s *store[T]) Delete(object any) error {
	o := object.(metav1.Object)
	s.advance(o.GetResourceVersion())
	s.remove(keyOf(o), o.GetResourceVersion())
	return nil
}

func (s *store[T]) Replace([]any, string) error { return nil }
func (s *store[T]) Resync() error               { return nil }
