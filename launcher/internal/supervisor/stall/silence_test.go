package stall

import (
	"testing"
	"time"
)

func pollSilently(s *Silence, polls int) {
	for range polls {
		s.Observe(false)
		s.Advance()
	}
}

func TestSilenceTimesOutOnePollAfterTheLimit(t *testing.T) {
	s := &Silence{HangTimeout: 10 * time.Second}
	pollSilently(s, pollsPerLimit)
	for range 100 { // no host answers, as in a suspended job
		s.Advance()
	}
	if s.TimedOut() {
		t.Fatal("it timed out before the last answers were in")
	}
	pollSilently(s, 1)
	if !s.TimedOut() {
		t.Fatal("it did not time out")
	}
	s.Observe(true)
	if s.TimedOut() {
		t.Error("output did not end the silence")
	}
}

func TestOneInspectionStartsHalfwayToTheWarning(t *testing.T) {
	s := &Silence{StallWarning: 10 * time.Second}
	pollSilently(s, pollsPerLimit/2-1)
	if s.StartInspection() {
		t.Fatal("an inspection started early")
	}
	pollSilently(s, 1)
	if !s.StartInspection() {
		t.Fatal("no inspection started")
	}
	s.Observe(true)
	pollSilently(s, pollsPerLimit)
	if s.StartInspection() {
		t.Error("a second inspection started while the first was under way")
	}
}
