package launcher

import (
	"io"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/output"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestLossThatOvertakesTheGreeting(t *testing.T) {
	h := &host{}
	s := &session{
		ctx:    t.Context(),
		out:    output.New(output.Options{Stdout: io.Discard, Stderr: io.Discard}),
		hosts:  []*host{h},
		events: make(chan event),
	}
	defer func() { <-s.out.Close(false) }()
	greetings := make(chan greeting)
	go func() {
		s.events <- event{host: h, lost: "it rebooted"}
		greetings <- greeting{host: h, ready: &wire.Ready{}}
	}()
	if err := s.awaitGreetings(greetings, 0); err != nil || h.problem.Text != "it rebooted" {
		t.Errorf("got %v, and the host's problem is %+v", err, h.problem)
	}
}
