package output

import (
	"bytes"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/option"
)

func TestLinesFromDifferentSourcesNeverJoin(t *testing.T) {
	for tag, want := range map[bool]string{
		false: "one\ntwo three\nerror\nfour\ngorun: note\nfive",
		true:  "[0] one\n[0] two three\n[0] error\n[1] four\ngorun: note\n[1] five\n",
	} {
		var text strings.Builder
		m := New(Options{Stdout: &text, Stderr: &text, Output: option.Output{TagOutput: tag}})
		m.Write(0, false, []byte("one\ntwo"), nil)
		m.Write(0, false, []byte(" three"), nil)
		m.Write(0, true, []byte("error"), nil)
		m.Write(1, false, []byte("four"), nil)
		m.Emit(event.PlannerNote{Note: "note"})
		m.Write(1, false, []byte("five"), nil)
		<-m.Close(false)
		if text.String() != want {
			t.Errorf("got %q, want %q", text.String(), want)
		}
	}
}

// A tee can't be compared with ==.
type tee []io.Writer

func (t tee) Write(p []byte) (int, error) { return io.MultiWriter(t...).Write(p) }

func TestUncomparableWriters(t *testing.T) {
	var text strings.Builder
	m := New(Options{Stdout: tee{&text}, Stderr: tee{&text}})
	m.Write(0, false, []byte("out\n"), nil)
	m.Write(0, true, []byte("err\n"), nil)
	<-m.Close(false)
	if text.String() != "out\nerr\n" {
		t.Errorf("got %q", &text)
	}
}

func TestPipeThatAnotherMadeNonBlocking(t *testing.T) {
	var ends [2]int
	if err := syscall.Pipe2(ends[:], syscall.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	r, w := os.NewFile(uintptr(ends[0]), "r"), os.NewFile(uintptr(ends[1]), "w")
	defer r.Close()
	if err := syscall.SetNonblock(ends[1], true); err != nil {
		t.Fatal(err)
	}
	m, want := New(Options{Stdout: w, Stderr: io.Discard}), bytes.Repeat([]byte("0123456\n"), 1<<18)
	m.Write(0, false, want, nil)
	go func() {
		<-m.Close(false)
		_ = w.Close()
	}()
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, want) {
		t.Errorf("%d bytes of %d arrived (%v)", len(got), len(want), err)
	}
}
