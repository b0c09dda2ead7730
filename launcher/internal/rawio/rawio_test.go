package rawio

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"os"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAStreamCarriesMoreThanItsPipeHolds(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	sent := make([]byte, 1<<20)
	_, _ = rand.Read(sent)
	go func() {
		defer w.Close()
		const half = 1 << 19
		if n, err := NewStream(w).Write(sent[:half]); n != half || err != nil {
			t.Errorf("wrote %d bytes: %v", n, err)
		}
		rest := sent[half:]
		if n, err := WriteParts(w, [][]byte{rest[:7], nil, rest[7 : 1<<16], rest[1<<16 : half-9], rest[half-9:], nil}); n != half || err != nil {
			t.Errorf("wrote %d bytes in parts: %v", n, err)
		}
	}()
	if got, err := io.ReadAll(NewStream(r)); !bytes.Equal(got, sent) || err != nil {
		t.Errorf("read %d bytes: %v", len(got), err)
	}
}

func TestAStreamFailsOnceItsReaderHasLeft(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_ = r.Close()
	if n, err := NewStream(w).Write([]byte("late")); n != 0 || !errors.Is(err, syscall.EPIPE) {
		t.Errorf("wrote %d bytes: %v", n, err)
	}
}

func TestOnlyABusyPipeIsEnlarged(t *testing.T) {
	t.Parallel()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	defer w.Close()
	size := func() int {
		bytes, _ := unix.FcntlInt(r.Fd(), unix.F_GETPIPE_SZ, 0)
		return bytes
	}
	first := size()
	var sizer PipeSizer
	sizer.Wrote(w, busyAfter-1)
	if size() != first {
		t.Errorf("a quiet pipe went from %d bytes to %d", first, size())
	}
	sizer.Wrote(w, 1)
	if got := size(); got != busyPipeSize {
		if _, err := unix.FcntlInt(r.Fd(), unix.F_SETPIPE_SZ, busyPipeSize); err != nil {
			t.Skipf("this user may not have so large a pipe: %v", err)
		}
		t.Errorf("a busy pipe holds %d bytes, want %d", got, busyPipeSize)
	}
}
