package jobtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
)

func TestRestartReadsPipedInputFromItsStart(t *testing.T) {
	onBothSites(t, func(s *site) {
		data := make([]byte, 3_000_000)
		_, _ = rand.NewChaCha8([32]byte{}).Read(data)
		j := s.script(`[ $GORUN_RANK = 0 ] || exit 0
			case $GORUN_ATTEMPT in 0) head -c 1000000 >/dev/null; exit 9;; 1) sha256sum; exit 9;; 2) sha256sum; esac`, "--max-restarts=2")
		j.Stdin = bytes.NewReader(data)
		j.begin().wantCleanExit(0).wantPrinted(fmt.Sprintf("%x", sha256.Sum256(data)), 2)
	})
}

func TestLongInputAllowsARestartOnlyFromAFile(t *testing.T) {
	t.Parallel()
	const size = 64<<20 + 1
	s := localSite(t)
	path := s.write("input", "", 0o644)
	if err := os.Truncate(path, size); err != nil {
		t.Fatal(err)
	}
	run := func(as func(*os.File) io.Reader) *job {
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = file.Close() })
		j := s.gorun("-n=1", "--max-restarts=1", "sh", "-c", `wc -c; [ $GORUN_ATTEMPT = 1 ] || exit 9`)
		j.Stdin = as(file)
		return j.begin()
	}
	run(func(f *os.File) io.Reader { return struct{ io.Reader }{f} }).wantCleanExit(9, "cannot start the job again", "64 MiB").wantPrinted("\n", 1)
	run(func(f *os.File) io.Reader { return f }).wantCleanExit(0).wantPrinted(fmt.Sprintln(size), 2)
}

func TestUnreadableInputFailsTheJob(t *testing.T) {
	t.Parallel()
	s := localSite(t)
	directory, err := os.Open(s.dir)
	if err != nil {
		t.Fatal(err)
	}
	defer directory.Close()
	j := s.gorun("-n=1", "--max-restarts=1", "sh", "-c", "cat && echo complete")
	j.Stdin = directory
	j.begin().wantCleanExit(1, "cannot read standard input for rank 0", "is a directory").wantPrinted("complete", 0)
}
