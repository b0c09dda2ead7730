package remote

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

//go:embed start.sh
var startScript string

// bareScript is startScript without its comments, which bash would read a byte at a time.
var bareScript = sync.OnceValue(func() string {
	var bare strings.Builder
	for line := range strings.Lines(startScript) {
		line = strings.TrimLeft(line, "\t\n")
		if !strings.HasPrefix(line, "#") {
			bare.WriteString(line)
		}
	}
	return bare.String()
})

const (
	// shellCommand is the only command that a login shell gets, so that its syntax never matters.
	shellCommand = "exec /bin/sh"

	// maxTransfers is small because transfers share one uplink, and because hosts with a common
	// home directory need none once the first is done.
	maxTransfers = 4

	agentRemedy = "install gorun on the host and name it with --agent PATH"
)

// installHints tell start.sh what went wrong in earlier tries on a host.
type installHints struct {
	fresh bool     // send the agent, whatever the host has
	full  []string // directories where it did not fit
}

// script returns the text for a host's /bin/sh.
func (s *starter) script(r route, hints installHints) (string, error) {
	b := &binary{}
	if s.opts.Agent == "" {
		var err error
		if b, err = s.binary(); err != nil {
			return "", fmt.Errorf("reading the agent: %w", err)
		}
	}
	fresh := ""
	if hints.fresh {
		fresh = "yes"
	}
	var script strings.Builder
	script.WriteString("{\n" + umaskCommand() + "\n" + r.prelude + "\n")
	for _, v := range [][2]string{
		{"marker", marker}, {"flag", agentFlag(r.callBack)}, {"agent", s.opts.Agent}, {"fresh", fresh},
		{"newline", "\n"}, {"full", "\n" + strings.Join(hints.full, "\n") + "\n"},
		{"path", b.path}, {"owner", strconv.Itoa(int(b.owner))}, {"build", b.build},
	} {
		fmt.Fprintf(&script, "g_%s=%s\n", v[0], text.ShellQuote(v[1]))
	}
	script.WriteString(bareScript() + "exit\n}\n")
	return script.String(), nil
}

// umaskCommand gives a shell this process's umask. The system call could read it only by changing it.
var umaskCommand = sync.OnceValue(func() string {
	status, _ := os.ReadFile("/proc/self/status")
	for line := range strings.Lines(string(status)) {
		if mask, ok := strings.CutPrefix(line, "Umask:"); ok {
			return "umask " + strings.TrimSpace(mask)
		}
	}
	return ""
})

// A handshake is the launcher's half of the exchange with start.sh.
type handshake struct {
	starter  *starter
	conn     *Conn
	watchdog *jobclock.Timer // closes conn when the host is silent for too long
	last     string          // the kind of the script's latest message
	detail   string          // the rest of that message
	hasTurn  bool            // holds one of the starter's transfers
}

// awaitGreeting answers start.sh, if conn runs it, until the agent greets. If that fails it closes conn,
// and returns hints if another try may help.
func (s *starter) awaitGreeting(ctx context.Context, conn *Conn) (*installHints, error) {
	silence := fmt.Errorf("the agent did not start within %v; raise --connect-timeout if the host or its file system is slow",
		s.opts.ConnectTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	h := &handshake{starter: s, conn: conn, watchdog: jobclock.AfterFunc(s.opts.ConnectTimeout, func() { cancel(silence) })}
	defer h.watchdog.Stop()
	defer h.endTurn()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := h.answer(ctx)
	if !stop() {
		return nil, fmt.Errorf("%w%s", context.Cause(ctx), quoted(conn.transcript()))
	}
	if err == nil {
		return nil, nil
	}
	defer conn.Close()
	if errors.Is(err, errEnded) {
		return h.explainEnd()
	}
	return nil, err
}

var errEnded = errors.New("the stream ended")

func (h *handshake) answer(ctx context.Context) error {
	for {
		kind, detail, err := h.conn.next()
		if err != nil {
			return errEnded
		}
		h.watchdog.Reset(h.starter.opts.ConnectTimeout)
		h.last, h.detail = kind, detail
		if kind != "send" {
			h.endTurn()
		}
		// A write that fails is left for the next read to explain.
		switch kind {
		case "ready":
			return nil
		case "key":
			h.conn.key = detail
			return nil
		case "given", "found", "sent":
			h.conn.origin = fmt.Sprintf("%s (%s)", printable(detail), kind)
		case "missing":
			err = h.describe(detail)
		case "queued":
			err = h.awaitTurn(ctx)
		case "send":
			b, _ := h.starter.binary()
			_, _ = io.Copy(h, b.content())
		case "no-cache":
			err = fmt.Errorf("there is no place to put the agent (%s); set XDG_CACHE_HOME there, or %s", printable(detail), agentRemedy)
		}
		if err != nil {
			return err
		}
	}
}

// Write sends to the host, and restarts the watchdog so that a slow transfer is not taken for silence.
func (h *handshake) Write(p []byte) (int, error) {
	h.watchdog.Reset(h.starter.opts.ConnectTimeout)
	return h.conn.Write(p)
}

// describe tells a host of the given system what it would be sent.
func (h *handshake) describe(system string) error {
	b, _ := h.starter.binary()
	if system != b.system && system != "" && b.system != "" {
		return fmt.Errorf("the host has another architecture (%s) than this gorun (%s); %s", printable(system), b.system, agentRemedy)
	}
	hash, err := b.hash()
	if err != nil {
		return fmt.Errorf("reading the agent: %w", err)
	}
	_, _ = fmt.Fprintln(h, hash, b.size)
	return nil
}

// awaitTurn waits until fewer than maxTransfers hosts are being sent the agent, and then tells the script to go on.
func (h *handshake) awaitTurn(ctx context.Context) error {
	h.watchdog.Stop()
	select {
	case h.starter.transfers <- struct{}{}:
		h.hasTurn = true
	case <-ctx.Done():
		return ctx.Err()
	}
	_, _ = fmt.Fprintln(h)
	return nil
}

func (h *handshake) endTurn() {
	if h.hasTurn {
		<-h.starter.transfers
		h.hasTurn = false
	}
}

// explainEnd explains a stream that ended before the greeting.
func (h *handshake) explainEnd() (*installHints, error) {
	transcript := h.conn.transcript()
	// Earlier lines may be a start-up file's complaints about other things.
	says := func(phrases ...string) bool { return containsAny(lastLines(transcript, 2), phrases...) }
	var again *installHints
	if h.last == "found" {
		again = &installHints{fresh: true} // the file that was found may be truncated
	}
	problem := "the agent did not start; see why below, or " + agentRemedy
	switch path := cmp.Or(printable(h.detail), "the agent"); {
	case h.last == "incomplete":
		again = &installHints{full: []string{h.detail}}
		problem = fmt.Sprintf("the agent did not arrive whole in %s; free some space there, or %s", path, agentRemedy)
	case strings.Contains(transcript, "ulimit -v"):
		again = nil
		problem = "the agent did not start, for a limit on the host"
	case says("GLIBC_"):
		again = nil
		problem = "the host's libc is older than the agent needs; build gorun on the oldest host, or " + agentRemedy
	case says("Exec format error", "cannot execute binary"):
		problem = path + " is for another architecture; " + agentRemedy
	case says("Permission denied"):
		problem = path + " may not be run: it is not executable, or on a noexec mount; " + agentRemedy
	case says("not found", "No such file") && h.last == "given":
		problem = path + " is not on the host; correct --agent, or leave it out to have the agent sent"
	case says("not found", "No such file") && h.last == "sent":
		problem = "the host lacks the libc that the agent needs; " + agentRemedy
	}
	return again, errors.New(problem + quoted(transcript))
}
