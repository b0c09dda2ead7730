package ncclstatus

import (
	"bufio"
	"context"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

const report = "Job summary\n===========\n\nErrors\n======\n\nWarnings\n========\n\n#0-0 MISMATCH\n  Rank 2 has launched up to operation 41\n"

// serve stands in for NCCL's service for one connection, and returns its address. It calls onStatus for the report.
func serve(t *testing.T, address, greeting string, onStatus func(net.Conn)) string {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		testenv.Missing(t, "the address %s: %v", address, err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		defer conn.Close()
		replies := map[string]string{"CLIENT PROTOCOL 2": greeting, "TIMEOUT 1": "OK\n"}
		for commands := bufio.NewScanner(conn); commands.Scan(); {
			if commands.Text() == "STATUS" {
				onStatus(conn)
				return
			}
			reply, known := replies[commands.Text()]
			if !known {
				t.Errorf("unknown command %q", commands.Text())
			}
			_, _ = io.WriteString(conn, reply)
		}
	}()
	return listener.Addr().String()
}

func sendReport(conn net.Conn) { _, _ = io.WriteString(conn, report) }

func TestQuery(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "127.0.0.2:0"} {
		setting := serve(t, address, "SERVER PROTOCOL 2\n", sendReport)
		if got := Query(t.Context(), []int{os.Getppid()}, setting); got != nil {
			t.Errorf("%s: the port belongs to another process, but Query gave %q", setting, got)
		}
		want := []string{"#0-0 MISMATCH", "  Rank 2 has launched up to operation 41"}
		if got := Query(t.Context(), []int{os.Getppid(), os.Getpid()}, setting); !slices.Equal(got, want) {
			t.Errorf("%s: got %q", setting, got)
		}
	}
}

func TestAnotherServiceIsIgnored(t *testing.T) {
	if got := Query(t.Context(), []int{os.Getpid()}, serve(t, "127.0.0.1:0", "HTTP/1.1 400\n", sendReport)); got != nil {
		t.Errorf("got %q", got)
	}
}

func TestQueryEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	setting := serve(t, "127.0.0.1:0", "SERVER PROTOCOL 2\n", func(net.Conn) {
		cancel()
		<-t.Context().Done()
	})
	// The result depends on whether the greeting was read before the cancellation.
	if got := Query(ctx, []int{os.Getpid()}, setting); got != nil && !slices.Equal(got, errorsAndWarnings("")) {
		t.Errorf("got %q", got)
	}
}

func TestErrorsAndWarnings(t *testing.T) {
	const headings = "summary\nErrors\n======\n\nWarnings\n========\n"
	for _, c := range []struct {
		name, answer string
		lines        int
		last         string
	}{
		{"healthy", headings, 1, "no errors or warnings"},
		{"cut short", "summary\n", 1, "its status did not come in time, as when a process does not answer; `ncclras` there waits longer"},
		{"too many lines", headings + strings.Repeat("late\n", 50), maxLines + 1, "... (`ncclras` there gives the rest)"},
		{"cut within a character", headings + "x" + strings.Repeat("é", maxWidth), 1, "x" + strings.Repeat("é", maxWidth/2-1) + "?"},
	} {
		if got := errorsAndWarnings(c.answer); len(got) != c.lines || got[len(got)-1] != c.last {
			t.Errorf("%s: got %q", c.name, got)
		}
	}
}
