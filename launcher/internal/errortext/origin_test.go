package errortext

import (
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func outputOf(stderr string) wire.ErrorOutput {
	var finder CrashFinder
	finder.Feed([]byte(stderr))
	return wire.ErrorOutput{Stderr: []byte(stderr), Crash: finder.Cause()}
}

func raised(place, source, exception string) string {
	return "Traceback (most recent call last):\n  File " + place + "\n    " + source + "\n" + exception + "\n"
}

func TestOriginOf(t *testing.T) {
	raise := func(exception string) string { return raised(`"gpu/nccl.py", line 3`, "wait(timeout)", exception) }
	const chain = "\nDuring handling of the above exception, another exception occurred:\n\n"
	for _, c := range []struct {
		stderr string
		want   Origin
	}{
		{"", Unstated},
		{"usage: app FILE\n", Unstated},
		{raise("KeyError: 'timeout'"), Code},
		{raise("RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu"), Code},
		{"panic: runtime error: index out of range [3] with length 2\n", Code},
		{raise("torch.OutOfMemoryError: CUDA out of memory."), Demand},
		{raise("RuntimeError: CUDA error: unspecified launch failure"), Surroundings},
		{raise("ModuleNotFoundError: No module named 'torch'"), Surroundings},
		{raise("ValueError: the loss is nan"), Surroundings},
		{raised(`"t.py", line 1`, "assert torch.cuda.is_available()", "AssertionError"), Surroundings},
		{"terminate called after throwing an instance of 'c10::Error'\n  what():  CUDA error: unknown error\n", Surroundings},
		{"app: rank 2 on node2 is lost: EOF\n", Peers},
		{raise("RuntimeError: Connection reset") + chain + raise("AttributeError: 'NoneType' object has no attribute 'close'"), Peers},
	} {
		if got := OriginOf("", outputOf(c.stderr)); got != c.want {
			t.Errorf("got origin %d, want %d, for:\n%s", got, c.want, c.stderr)
		}
	}
}

func TestFingerprint(t *testing.T) {
	of := func(line, exception string) string {
		return Fingerprint(outputOf(raised(`"t.py", line `+line, "f()", exception)))
	}
	first := of("3", "ValueError: <object at 0x7fa0> of step 12")
	if of("3", "ValueError: <object at 0x55be> of step 140") != first {
		t.Error("a message's numbers make another error")
	}
	if of("4", "ValueError: <object at 0x7fa0> of step 12") == first || of("3", "KeyError: 12") == first {
		t.Error("another line or another exception is taken for the same error")
	}
}
