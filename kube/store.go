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
	trim func(metav1.Object) *T
	same func(a, b *T) bool
	// changed gets the new value, or the last one of an object that is gone. It is called with no lock
	// held, by whoever stored the change first, so it may come after the reply to our own write.
	changed func(*T)

	mu      sync.RWMutex
	entries map[string]entry[T]
	// keys are those of the entries that have a value, in order, and sorted has their values.
	keys   []string
	sorted []*T
	// index is changed together with entries, so it also shows our own writes at once. It is nil without addIndex.
	index cache.ThreadSafeStore
	// complete is the version up to which every change is known. Anything older,
	// such as a slow reply about an object that has since been deleted, is ignored.
	complete string
}

// An entry without a value is a tombstone: a reply has shown that the object is
// gone, and the watch has not yet reported that.
type entry[T any] struct {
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

func (s *store[T]) get(key string) *T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.entries[key].value
}

// values returns the values in the order of their keys. The slice is the caller's.
func (s *store[T]) values() []*T {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return slices.Clone(s.sorted)
}

// keepSorted puts a key's new value in its place, or with nil removes the key.
func (s *store[T]) keepSorted(key string, value *T) {
	i, found := slices.BinarySearch(s.keys, key)
	switch {
	case found && value != nil:
		s.sorted[i] = value
	case found:
		s.keys, s.sorted = slices.Delete(s.keys, i, i+1), slices.Delete(s.sorted, i, i+1)
	case value != nil:
		s.keys, s.sorted = slices.Insert(s.keys, i, key), slices.Insert(s.sorted, i, value)
	}
}

// addIndex lets find look values up by the word that indexKey returns. A value with no key is left out.
func (s *store[T]) addIndex(name string, indexKey func(*T) string) {
	if s.index == nil {
		s.index = cache.NewThreadSafeStore(cache.Indexers{}, cache.Indices{})
	}
	indexer := func(value any) ([]string, error) { return strings.Fields(indexKey(value.(*T))), nil }
	_ = s.index.AddIndexers(cache.Indexers{name: indexer}) // This fails only for a name that is used twice.
}

// find returns the values that an index has for a key, in no order.
func (s *store[T]) find(index, key string) []*T {
	items, _ := s.index.ByIndex(index, key) // This fails only for an unknown index.
	found := make([]*T, len(items))
	for i, item := range items {
		found[i] = item.(*T)
	}
	return found
}

// edit calls change with the lock held, and then calls changed if the key's value differs.
func (s *store[T]) edit(key string, change func(old entry[T])) {
	s.mu.Lock()
	old := s.entries[key]
	change(old)
	now := s.entries[key].value
	s.keepSorted(key, now)
	if s.index != nil {
		if now == nil {
			s.index.Delete(key)
		} else {
			s.index.Update(key, now)
		}
	}
	s.mu.Unlock()
	if now != old.value && (now == nil || old.value == nil || !s.same(now, old.value)) {
		s.changed(cmp.Or(now, old.value))
	}
}

// put stores an object unless that version or a newer one is known, and returns it trimmed.
func (s *store[T]) put(o metav1.Object) *T {
	key, e := keyOf(o), entry[T]{s.trim(o), string(o.GetUID()), o.GetResourceVersion()}
	s.edit(key, func(old entry[T]) {
		gone := old.value == nil && old.uid == e.uid
		known := old.uid == e.uid && old.version == e.version
		if !gone && !known && !older(e.version, old.version) && !older(e.version, s.complete) {
			s.entries[key] = e
		}
	})
	return e.value
}

// tombstone records a reply that says that the object with this UID is gone.
func (s *store[T]) tombstone(key, uid string) {
	s.edit(key, func(old entry[T]) {
		if old.value != nil && old.uid == uid {
			s.entries[key] = entry[T]{uid: uid, version: old.version}
		}
	})
}

// remove records that there was no such object at this version.
func (s *store[T]) remove(key, version string) {
	s.edit(key, func(old entry[T]) {
		if !older(version, old.version) {
			delete(s.entries, key)
		}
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
	keys := slices.Collect(maps.Keys(s.entries))
	s.mu.RUnlock()
	for _, key := range keys {
		if !listed[key] {
			s.remove(key, version)
		}
	}
}

// forgetVersions lets older versions in again, after etcd has been restored from a backup.
func (s *store[T]) forgetVersions() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complete = ""
	for key, e := range s.entries {
		s.entries[key] = entry[T]{value: e.value}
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
