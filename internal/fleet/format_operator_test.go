package fleet

import (
	"strings"
	"testing"
	"time"
)

func TestARequestKeepsItsRollAndItsGap(t *testing.T) {
	want := Request{Roll: true, Gap: 90 * time.Second, At: hour(1)}
	want.ID = `{"v":1,"roll":true,"gap":"1m30s","at":"2026-03-02T01:00:00Z"}`
	if text, err := EncodeRequest(want); text != want.ID || err != nil {
		t.Errorf("stored as %s, %v", text, err)
	}
	if got, err := DecodeRequest(want.ID); got != want || err != nil {
		t.Errorf("read as %+v, %v", got, err)
	}
	for _, gap := range []string{"soon", "-1m", "169h"} {
		if got, err := DecodeRequest(`{"v":1,"gap":"` + gap + `"}`); err == nil || !strings.Contains(err.Error(), "at most 168h") {
			t.Errorf("the gap %s is read as %+v, %v", gap, got, err)
		}
	}
}

func TestASoftPauseCanBeWrittenByHand(t *testing.T) {
	for text, want := range map[string]struct {
		soft   bool
		reason string
	}{
		"pause --soft":                      {true, ""},
		" Pause  --SOFT  sales weekend\n":   {true, "sales weekend"},
		`{"v":2,"paused":true,"soft":true}`: {true, ""},
		"pause soft launch":                 {false, "soft launch"},
	} {
		if got := DecodeSteering(text); !got.Paused || got.Soft != want.soft || got.Reason != want.reason {
			t.Errorf("%q is read as %+v", text, got)
		}
	}
}
