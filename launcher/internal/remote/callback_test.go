package remote

import (
	"context"
	"io"
	"os/exec"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/hostnet"
)

func TestAnAgentThatCallsBack(t *testing.T) {
	d := newDialer(t, Options{})
	listener, err := d.starter.listen(hostnet.PortRange{})
	must(t, err)
	r := route{callBack: listener, explain: loginEnded, open: func(context.Context, string) (*Conn, error) {
		return startChild(exec.Command("/bin/sh"), 0)
	}}
	conn, err := d.starter.start(t.Context(), "n1", r)
	must(t, err)
	defer conn.Close()
	sent := strings.Repeat("any\x00\xff\n", 100_000)
	go func() {
		_, _ = io.WriteString(conn, sent)
		_ = conn.CloseWrite()
	}()
	if got, err := io.ReadAll(conn); string(got) != sent || err != nil {
		t.Errorf("%d bytes came back for %d: %v", len(got), len(sent), err)
	}

	r.prelude = "GORUN_CALLBACK_KEY=short; export GORUN_CALLBACK_KEY"
	if _, err := d.starter.start(t.Context(), "n1", r); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("with a damaged key: %v", err)
	}
}
