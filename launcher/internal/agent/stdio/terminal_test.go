package stdio

import (
	"bufio"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestCtrlCDoesNotDiscardTheRanksAnswerToIt(t *testing.T) {
	terminal, theirs, err := NewTerminal(wire.WindowSize{})
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.master.Close()
	defer unix.Close(theirs)
	screen := bufio.NewReader(terminal.master)
	for round := range 1000 {
		if !terminal.Type(wire.Keys{Data: []byte("\x03")}) {
			t.Fatal("Ctrl-C does not interrupt")
		}
		_, _ = unix.Write(theirs, []byte("interrupted\n"))
		_ = terminal.master.SetReadDeadline(time.Now().Add(20 * time.Second))
		if _, err := screen.ReadString('\n'); err != nil {
			t.Fatalf("the answer was lost in round %d: %v", round, err)
		}
	}
}
