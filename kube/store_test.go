package kube

import (
	"strconv"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
)

func object(uid string, v int) metav1.Object {
	return &metav1.ObjectMeta{Name: "a", UID: types.UID(uid), ResourceVersion: strconv.Itoa(v)}
}

// versionStore keeps the version of each object.
func versionStore() *store[int] {
	trim := func(o metav1.Object) *int {
		v, _ := strconv.Atoi(o.GetResourceVersion())
		return &v
	}
	return &newWatcher(nil, "", nil, trim, func(a, b *int) bool { return *a == *b }).store
}

// One name is created, changed and deleted again and again, while a watch lags
// and replies and lists arrive late.
func TestTheStoreNeverReturnsToAnOlderVersion(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		type event struct {
			uid     string
			deleted bool
		}
		history := []event{{deleted: true}}
		for v, remove := range rapid.SliceOfN(rapid.Bool(), 1, 12).Draw(t, "deletions") {
			if last := history[v]; last.deleted {
				history = append(history, event{uid: strconv.Itoa(v)})
			} else {
				history = append(history, event{last.uid, remove})
			}
		}
		s, watched, newest, end := versionStore(), 0, 0, len(history)-1
		gone := map[string]bool{}
		watch := func() {
			watched++
			if o := object(history[watched].uid, watched); history[watched].deleted {
				_ = s.Delete(o)
			} else {
				_ = s.Update(o)
			}
		}
		shown := func() string {
			if v := s.get("a"); v != nil {
				return history[*v].uid
			}
			return ""
		}
		for range 30 {
			v, before := rapid.IntRange(1, end).Draw(t, "version"), shown()
			switch step, e := rapid.IntRange(0, 3).Draw(t, "step"), history[v]; {
			case step == 0 && watched < end:
				watch()
			case step == 1 && !e.deleted:
				s.put(object(e.uid, v))
			case step == 1:
				s.tombstone("a", e.uid)
			case step == 2:
				if !e.deleted {
					s.put(object(e.uid, v))
				}
				s.finishList(map[string]bool{"a": !e.deleted}, strconv.Itoa(v))
			}
			if before != "" && shown() != before {
				gone[before] = true
			}
			if now := s.get("a"); now != nil {
				if *now < newest || gone[shown()] {
					t.Fatalf("version %d is back, after %d and the end of %v", *now, newest, gone)
				}
				newest = *now
			}
		}
		for watched < end {
			watch()
		}
		if got := s.get("a"); history[end].deleted && len(s.entries) > 0 || !history[end].deleted && (got == nil || *got != end) {
			t.Fatalf("the cache ends with %v, and the history with %+v", s.entries, history[end])
		}
	})
}

// The watch may store our own write first, and then wait for the CPU while the reply arrives.
func TestAnIndexShowsOurWriteWhileTheWatchIsStillReportingIt(t *testing.T) {
	s := versionStore()
	s.indexKey = func(v *int) string {
		if s.mu.TryRLock() {
			s.mu.RUnlock()
			t.Error("the store can be read before its index is updated")
		}
		return strconv.Itoa(*v)
	}
	var found []int
	receive := func(reply func()) {
		s.changed = func(*int) {
			reply()
			found = append(found, len(s.find("1")))
		}
	}
	receive(func() { s.put(object("u", 1)) })
	ok(t, s.Add(object("u", 1)))
	receive(func() { s.tombstone("a", "u") })
	ok(t, s.Delete(object("u", 2)))
	equal(t, "objects found after a creation and a deletion", found, []int{1, 0})
}

func TestAVersionThatCannotBeComparedIsStored(t *testing.T) {
	s := versionStore()
	ok(t, s.Update(object("u", 900)))
	ok(t, s.Update(&metav1.ObjectMeta{Name: "a", UID: "u", ResourceVersion: "x"}))
	equal(t, "version", s.entry("a").version, "x")
}

func TestValuesStayInOrderAndAnUnchangedObjectKeepsItsPointer(t *testing.T) {
	s := versionStore()
	named := func(name string, version int) metav1.Object {
		return &metav1.ObjectMeta{Name: name, UID: types.UID(name), ResourceVersion: strconv.Itoa(version)}
	}
	for i, name := range []string{"d", "b", "e", "a", "c"} {
		s.put(named(name, i+1))
	}
	before := s.values()
	s.put(named("a", 4))
	s.put(named("d", 6))
	s.tombstone("b", "b")
	s.remove("e", "7")
	equal(t, "versions before", before, []*int{new(4), new(2), new(5), new(1), new(3)})
	equal(t, "versions after", s.values(), []*int{new(4), new(5), new(6)})
	equal(t, "the unchanged object has its pointer", s.values()[0] == before[0], true)
}
