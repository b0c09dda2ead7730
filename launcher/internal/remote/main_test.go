package remote

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/rig/testssh"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// TestMain doubles as an agent that echoes its stdin and then fails, for there to be diagnostics.
func TestMain(m *testing.M) {
	if IsAgent(os.Args) {
		if err := Greet(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		_, _ = io.Copy(os.Stdout, os.Stdin)
		self, _ := os.Executable()
		fmt.Fprintln(os.Stderr, "ran", self)
		FlushOutput()
		os.Exit(3)
	}
	os.Exit(m.Run())
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string, mode os.FileMode) string {
	t.Helper()
	// While a test that is forking holds the file open, it cannot be run.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte(text), mode))
	return path
}

func newDialer(t testing.TB, opts Options) *Dialer {
	t.Helper()
	if opts.ConnectTimeout == 0 {
		opts.ConnectTimeout = 2 * time.Minute
	}
	d, err := NewDialer(opts)
	must(t, err)
	t.Cleanup(func() { _ = d.Close() })
	return d
}

// builtInTo returns a dialer that can only use the built-in client, and only reach s.
func builtInTo(t testing.TB, s *testssh.Server) *Dialer {
	return newDialer(t, Options{Method: option.MethodSSH, Connection: option.Connection{SSHConfig: s.Config}})
}

// echo starts an agent, checks that every byte value comes back, and returns its diagnostics.
func echo(t testing.TB, d *Dialer, name string) (string, error) {
	conn, err := d.Dial(t.Context(), hostfile.Host{Name: name})
	if err != nil {
		return "", err
	}
	defer conn.Close()
	sent := make([]byte, 200_000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		return "", fmt.Errorf("%d bytes came back for %d, or other ones: %w", len(got), len(sent), err)
	}
	conn.process.Exit(time.Minute) // on a busy machine Diagnostics alone may not wait long enough
	return conn.Diagnostics(), nil
}

func wantEcho(t testing.TB, d *Dialer, name string) string {
	t.Helper()
	diagnostics, err := echo(t, d, name)
	must(t, err)
	return diagnostics
}

func wantEchoFromMany(t *testing.T, d *Dialer, count int) {
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			if _, err := echo(t, d, fmt.Sprint("n", i)); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
}

func wantFailure(t testing.TB, d *Dialer, phrases ...string) {
	t.Helper()
	_, err := echo(t, d, "n1")
	for _, phrase := range phrases {
		if err == nil || !strings.Contains(err.Error(), phrase) {
			t.Errorf("got error %v, want one with %q", err, phrase)
		}
	}
}

func self(t testing.TB) string {
	path, err := os.Executable()
	must(t, err)
	return path
}

// unshared returns a copy of the agent that a host can't run where it lies, and so must be sent.
func unshared(t testing.TB) string {
	content, err := os.ReadFile(self(t))
	must(t, err)
	return write(t, filepath.Join(t.TempDir(), "it's $a `gorun`\\c\n!"), string(content), 0o644)
}
