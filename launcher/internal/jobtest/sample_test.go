package jobtest

import (
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

// largeWriter writes 1 MB lines to its standard output, and fails if the kernel takes only part of one.
const largeWriter = `
import os, sys
line = b"x" * 1_000_000 + b"\n"
print("ready", file=sys.stderr, flush=True)
while (written := os.write(1, line)) == len(line): pass
sys.exit(f"short write of {written} bytes")
`

func TestSampleDoesNotShortenWrites(t *testing.T) {
	t.Parallel()
	j := localSite(t).gorun("-n", "1", "--no-gpu", "sh", "-c", `"$0" -c "$1" | cat >/dev/null; exit 3`, testenv.Program(t, "/usr/bin/python3"), largeWriter)
	j.begin().await("ready", 1).askStatus("--sample", "1s")
	j.interrupt()
}
