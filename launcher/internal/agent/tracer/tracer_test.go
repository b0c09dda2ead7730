package tracer

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/tracemerge"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// realDump returns what PyTorch 2.11 dumped under NCCL, with shorter paths. The job used a subgroup, sends, batches of calls
// and DDP, and its rank 1 ran out of batches.
func realDump(t *testing.T, rank int) []byte {
	dump, err := os.ReadFile(fmt.Sprintf("testdata/nccl%d.pickle", rank))
	if err != nil {
		t.Fatal(err)
	}
	return dump
}

func TestRanksWithoutTheHookAreReadFromPyTorchsDumps(t *testing.T) {
	tracer, err := New(t.TempDir(), "@unused")
	if err != nil {
		t.Fatal(err)
	}
	// Rank 0 is alive, and dumps when its pipe is written to. Rank 1 has dumped at its time-out, and has left its pipe behind.
	for _, rank := range []string{"0", "1"} {
		if err := syscall.Mkfifo(tracer.dumpStem()+rank+".pipe", 0o600); err != nil {
			t.Fatal(err)
		}
	}
	pipe, err := os.OpenFile(tracer.dumpStem()+"0.pipe", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	dump := realDump(t, 0)
	go func() {
		_, _ = pipe.Read(make([]byte, 128))
		_ = os.WriteFile(tracer.dumpStem()+"0", dump, 0o600)
	}()
	if err := os.WriteFile(tracer.dumpStem()+"1", realDump(t, 1), 0o600); err != nil {
		t.Fatal(err)
	}
	traces := []wire.Trace{tracer.Ask(t.Context(), 0, wire.TraceRecords, nil), tracer.Ask(t.Context(), 1, wire.TraceRecords, nil)}
	const want = `the ranks first disagree on collective #13:
  rank 0 called all_reduce of Float[20] in the backward pass
  rank 1 called barrier in <module> (ddp.py:28)`
	if got := strings.Join(tracemerge.Compare(traces).Lines(true), "\n"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestPartOfADumpIsNoAnswer(t *testing.T) {
	dump := realDump(t, 0)
	for size := 0; size < len(dump); size += 97 {
		if parse(bytes.NewReader(dump[:size])) != nil {
			t.Fatalf("the first %d bytes were accepted", size)
		}
	}
}
