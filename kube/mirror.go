package kube

import (
	"strconv"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// version is a resourceVersion. Those of one resource are ordered.
type version uint64

func parseVersion(text string) version {
	v, _ := strconv.ParseUint(text, 10, 64)
	return version(v)
}

func (v version) String() string { return strconv.FormatUint(uint64(v), 10) }

// mirror holds trimmed copies of one kind of object. A watch, lists and the
// replies to our own requests all feed it, in any order, and it never goes back
// in time: client-go's own caches hear the watch alone, and so lag our writes.
type mirror[T any] struct {
	trim    func(metav1.Object) *T
	same    func(a, b *T) bool
	changed func(key string) // called with no lock held
	// steady keeps the value that it has when the new one is the same, so that
	// whoever holds the old one holds no second copy.
	steady bool

	mu      sync.RWMutex
	entries map[string]entry[T]
	// through is the version up to which every change is known. Any word of that
	// age, such as a slow reply about an object since deleted, is old news.
	through version
	writes  map[string]*write
}

// An entry without a value is an object that we know to be gone, and of whose
// end the watch has yet to tell.
type entry[T any] struct {
	value   *T
	uid     types.UID
	version version
}

// write counts our writes in flight to one object. Their echo may overtake
// their reply, so changes are not reported until it is clear whose they are.
type write struct {
	count    int
	withheld bool
}

func newMirror[T any](trim func(metav1.Object) *T, same func(a, b *T) bool, changed func(key string)) *mirror[T] {
	return &mirror[T]{trim: trim, same: same, changed: changed, entries: map[string]entry[T]{}, writes: map[string]*write{}}
}

func keyOf(o metav1.Object) string {
	if o.GetNamespace() == "" {
		return o.GetName()
	}
	return o.GetNamespace() + "/" + o.GetName()
}

func (m *mirror[T]) get(key string) *T { return m.entry(key).value }

func (m *mirror[T]) entry(key string) entry[T] {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.entries[key]
}

func (m *mirror[T]) values() []*T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	values := make([]*T, 0, len(m.entries))
	for _, e := range m.entries {
		if e.value != nil {
			values = append(values, e.value)
		}
	}
	return values
}

func (m *mirror[T]) equal(a, b *T) bool {
	return a == b || a != nil && b != nil && m.same(a, b)
}

// update runs edit under the lock, and reports what that did to one key.
func (m *mirror[T]) update(key string, edit func()) {
	m.mu.Lock()
	before := m.entries[key].value
	edit()
	differs := !m.equal(before, m.entries[key].value)
	if w := m.writes[key]; w != nil && differs {
		w.withheld, differs = true, false
	}
	m.mu.Unlock()
	if differs {
		m.changed(key)
	}
}

// put takes an object from a reply or a list, and returns it trimmed.
func (m *mirror[T]) put(o metav1.Object) *T {
	key, e := keyOf(o), m.entryFor(o)
	m.update(key, func() { m.store(key, e) })
	return e.value
}

func (m *mirror[T]) entryFor(o metav1.Object) entry[T] {
	return entry[T]{m.trim(o), o.GetUID(), parseVersion(o.GetResourceVersion())}
}

func (m *mirror[T]) store(key string, e entry[T]) {
	old := m.entries[key]
	buried := old.value == nil && old.uid == e.uid
	if e.version > m.through && e.version > old.version && !buried {
		if m.steady && m.equal(old.value, e.value) {
			e.value = old.value
		}
		m.entries[key] = e
	}
}

// bury takes the word of a reply that the object with this UID is gone.
func (m *mirror[T]) bury(key, uid string) {
	m.update(key, func() {
		if e, ok := m.entries[key]; ok && string(e.uid) == uid {
			e.value = nil
			m.entries[key] = e
		}
	})
}

// watched takes the watch's next event.
func (m *mirror[T]) watched(o metav1.Object, deleted bool) {
	key, e := keyOf(o), m.entryFor(o)
	m.update(key, func() {
		if deleted {
			m.remove(key, e.version)
		} else {
			m.store(key, e)
		}
		m.through = max(m.through, e.version)
	})
}

func (m *mirror[T]) remove(key string, at version) {
	if m.entries[key].version <= at {
		delete(m.entries, key)
	}
}

// known is taken before a list is asked for, to be passed to rewind.
func (m *mirror[T]) known() version {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.through
}

// rewind makes way for a fresh list that is older than what was known before
// it, which means that etcd has been restored from a backup.
func (m *mirror[T]) rewind(known, list version) {
	if list >= known {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.through = 0
	for key, e := range m.entries {
		if e.value == nil {
			delete(m.entries, key)
		} else {
			m.entries[key] = entry[T]{value: e.value, uid: e.uid}
		}
	}
}

// listed ends a list whose objects have all been put: the others are gone.
func (m *mirror[T]) listed(keys map[string]bool, at version) {
	var missing []string
	m.mu.Lock()
	m.through = max(m.through, at)
	for key := range m.entries {
		if !keys[key] {
			missing = append(missing, key)
		}
	}
	m.mu.Unlock()
	for _, key := range missing {
		m.update(key, func() { m.remove(key, at) })
	}
}

// quietly runs a write, which must put or bury its result and return it.
// Afterwards a change is reported only if there is more to it than that.
func (m *mirror[T]) quietly(key string, send func() (*T, error)) (*T, error) {
	m.mu.Lock()
	w := m.writes[key]
	if w == nil {
		w = &write{}
		m.writes[key] = w
	}
	w.count++
	m.mu.Unlock()

	result, err := send()

	m.mu.Lock()
	news := w.withheld && (err != nil || !m.equal(result, m.entries[key].value))
	if w.count--; w.count == 0 {
		delete(m.writes, key)
	}
	m.mu.Unlock()
	if news {
		m.changed(key)
	}
	return result, err
}
