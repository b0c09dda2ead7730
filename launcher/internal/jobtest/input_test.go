package jobtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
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

func TestOnlyWhatARankReadsIsTakenFromTheInput(t *testing.T) {
	onBothSites(t, func(s *site) {
		// The first job reads nothing, the second one line, and the third more than any buffer holds.
		const script = `rates() { echo 0; echo 1; echo mine; echo 2; head -c 3000000 /dev/zero; echo 3; }
			loop() { while read -r n; do echo "run $n"; "$@" "$n"; done; }
			rates >rates; loop "$@" <rates; rates | loop "$@"`
		const rank = `case $0 in 1) read -r line; echo "got $line";; 2) dd bs=1000 count=3000 iflag=fullblock status=none | wc -c;; esac`
		launch := s.gorun("--host=node2", "sh", "-c", rank)
		j := s.command("sh", append([]string{"-c", script, "sh"}, launch.Args[slices.Index(launch.Args, testenv.Build(s, "cmd/gorun")):]...)...)
		const want = "run 0\nrun 1\ngot mine\nrun 2\n3000000\nrun 3\n"
		if got := j.begin().wantCleanExit(0).stdout.String(); got != want+want {
			s.Errorf("the loops printed %.300q", got)
		}
	})
}

func TestUnreadInputStaysInASocket(t *testing.T) {
	t.Parallel()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	reader, writer := os.NewFile(uintptr(ends[0]), "reader"), os.NewFile(uintptr(ends[1]), "writer")
	defer reader.Close()
	fmt.Fprint(writer, "one\ntwo\n")
	_ = writer.Close()
	j := localSite(t).gorun("-n=1", "--max-restarts=1", "sh", "-c", `read -r line; echo "got $line"; [ $GORUN_ATTEMPT = 1 ]`)
	j.Stdin = reader
	j.begin().wantCleanExit(0).wantPrinted("got one", 2)
	if rest, _ := io.ReadAll(reader); string(rest) != "two\n" {
		t.Errorf("%q is left", rest)
	}
}
