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

	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
)

//go:embed start.sh
var startScript string

// bareScript is startScript without its comments, which bash would read a byte at a time.
var bareScript = sync.OnceValue(func() string {
	var bare strings.Builder
	for line := range strings.Lines(startScript) {
		if line = strings.TrimLeft(line, "\t\n"); !strings.HasPrefix(line, "#") {
			bare.WriteString(line)
		}
	}
	return bare.String()
})

const (
	// shellCommand is all that a login shell is asked to understand.
	shellCommand = "exec /bin/sh"

	// maxTransfers is small because transfers share one uplink, and because hosts with a common
	// home directory need none once the first is done.
	maxTransfers = 4

	agentRemedy = "install gorun on the host and name it with --agent PATH"
)

// An attempt holds what an earlier try at starting the agent has taught.
type attempt struct {
	fresh bool     // send the agent, whatever the host has
	full  []string // directories where it did not fit
}

// script returns the text for a host's /bin/sh.
func (d *Dialer) script(r route, a attempt) (string, error) {
	b := &binary{}
	if d.opts.Agent == "" {
		var err error
		if b, err = d.binary(); err != nil {
			return "", fmt.Errorf("reading the agent: %w", err)
		}
	}
	fresh := ""
	if a.fresh {
		fresh = "yes"
	}
	var text strings.Builder
	text.WriteString("{\n" + umaskCommand() + "\n" + r.prelude + "\n")
	for _, v := range [][2]string{
		{"marker", marker}, {"flag", agentFlag(r.callBack)}, {"agent", d.opts.Agent}, {"fresh", fresh}, {"newline", "\n"}, {"full", "\n" + strings.Join(a.full, "\n") + "\n"},
		{"path", b.path}, {"owner", strconv.Itoa(int(b.owner))}, {"build", b.build},
	} {
		fmt.Fprintf(&text, "g_%s='%s'\n", v[0], strings.ReplaceAll(v[1], "'", `'\''`))
	}
	text.WriteString(bareScript() + "exit\n}\n")
	return text.String(), nil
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

// A startup is the launcher's half of the talk with start.sh.
type startup struct {
	dialer   *Dialer
	conn     *Conn
	watchdog *jobclock.Timer // closes conn when the host is silent for too long
	last     string          // the script's latest word
	detail   string          // and what came with it
	hasTurn  bool            // holds one of the dialer's transfers
}

// startAgent leads a shell that runs start.sh, or a local agent, to the greeting. If that fails it
// closes conn, and returns an attempt unless another try would be in vain.
func (d *Dialer) startAgent(ctx context.Context, conn *Conn) (*attempt, error) {
	silence := fmt.Errorf("the agent did not start within %v; raise --connect-timeout if the host or its file system is slow", d.opts.ConnectTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s := &startup{dialer: d, conn: conn, watchdog: jobclock.AfterFunc(d.opts.ConnectTimeout, func() { cancel(silence) })}
	defer s.watchdog.Stop()
	defer s.endTurn()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err := s.converse(ctx)
	if !stop() {
		return nil, fmt.Errorf("%w%s", context.Cause(ctx), quoted(conn.transcript()))
	}
	if err == nil {
		return nil, nil
	}
	defer conn.Close()
	if errors.Is(err, errEnded) {
		return s.postMortem()
	}
	return nil, err
}

var errEnded = errors.New("the stream ended")

func (s *startup) converse(ctx context.Context) error {
	for {
		word, detail, err := s.conn.next()
		if err != nil {
			return errEnded
		}
		s.watchdog.Reset(s.dialer.opts.ConnectTimeout)
		if s.last, s.detail = word, detail; word != "send" {
			s.endTurn()
		}
		// A write that fails is left for the next read to explain.
		switch word {
		case "ready":
			return nil
		case "key":
			s.conn.key = detail
			return nil
		case "given", "found", "sent":
			s.conn.origin = fmt.Sprintf("%s (%s)", printable(detail), word)
		case "missing":
			err = s.describe(detail)
		case "queued":
			err = s.awaitTurn(ctx)
		case "send":
			b, _ := s.dialer.binary()
			_, _ = io.Copy(s, b.content())
		case "homeless":
			err = fmt.Errorf("there is no place to put the agent (%s); set XDG_CACHE_HOME there, or %s", printable(detail), agentRemedy)
		}
		if err != nil {
			return err
		}
	}
}

// Write counts progress as a sign of life.
func (s *startup) Write(p []byte) (int, error) {
	s.watchdog.Reset(s.dialer.opts.ConnectTimeout)
	return s.conn.Write(p)
}

// describe tells a host of the given system what it would be sent.
func (s *startup) describe(system string) error {
	b, _ := s.dialer.binary()
	if system != b.system && system != "" && b.system != "" {
		return fmt.Errorf("the host has another architecture (%s) than this gorun (%s); %s", printable(system), b.system, agentRemedy)
	}
	hash, err := b.hash()
	if err != nil {
		return fmt.Errorf("reading the agent: %w", err)
	}
	_, _ = fmt.Fprintln(s, hash, b.size)
	return nil
}

func (s *startup) awaitTurn(ctx context.Context) error {
	s.watchdog.Stop()
	select {
	case s.dialer.transfers <- struct{}{}:
		s.hasTurn = true
	case <-ctx.Done():
		return ctx.Err()
	}
	_, _ = fmt.Fprintln(s)
	return nil
}

func (s *startup) endTurn() {
	if s.hasTurn {
		<-s.dialer.transfers
		s.hasTurn = false
	}
}

// postMortem explains a stream that ended before the greeting.
func (s *startup) postMortem() (*attempt, error) {
	transcript := s.conn.transcript()
	// Earlier lines may be a start-up file's complaints about other things.
	says := func(phrases ...string) bool { return containsAny(lastLines(transcript, 2), phrases...) }
	var again *attempt
	if s.last == "found" {
		again = &attempt{fresh: true} // what lay there may be cut short
	}
	problem := "the agent did not start; see why below, or " + agentRemedy
	switch path := cmp.Or(printable(s.detail), "the agent"); {
	case s.last == "spoiled":
		again = &attempt{full: []string{s.detail}}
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
	case says("not found", "No such file") && s.last == "given":
		problem = path + " is not on the host; correct --agent, or leave it out to have the agent sent"
	case says("not found", "No such file") && s.last == "sent":
		problem = "the host lacks the libc that the agent needs; " + agentRemedy
	}
	return again, errors.New(problem + quoted(transcript))
}
