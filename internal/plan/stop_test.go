package plan

import "testing"

func TestEveryStopReasonHasAResultAndAText(t *testing.T) {
	for reason := NodeDeleted; reason <= ReleaseFailed; reason++ {
		if stop := (Stop{Reason: reason}); stop.Result() == "" || stop.String() == "" {
			t.Errorf("reason %d has the result %q and the text %q", reason, stop.Result(), stop)
		}
	}
}
