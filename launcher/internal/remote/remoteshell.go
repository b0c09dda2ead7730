package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/dialback"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
)

// remoteShell is the method that uses a program other than ssh to run a command on a host. The program may or may not
// hand the command to a shell, so no word of it may need quoting. It may pass no stdin, and even no stdout.
type remoteShell struct {
	starter     *starter
	words       []string // the program and its arguments, up to the command
	isScheduler bool     // the program is a scheduler's own
	noStdout    bool     // it is known to pass no stdout
}

// slotTimeout is how long Grid Engine may go on counting a task that has ended against the host's slots.
const slotTimeout = 3 * time.Second

var (
	errNoStdin = errors.New("it passes no stdin")
	errNoSlot  = errors.New("qrsh -inherit was refused; " +
		"the parallel environment needs control_slaves TRUE, and the host a slot that no other task has")
)

func (s remoteShell) name() string { return filepath.Base(s.words[0]) }

func (s remoteShell) run(command ...string) (*Conn, error) {
	cmd := exec.Command(s.words[0], slices.Concat(s.words[1:], command)...)
	cmd.Env = append(os.Environ(), noPrompt)
	if s.isScheduler { // blaunch would carry this host's limits to the other
		cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
			name, _, _ := strings.Cut(entry, "=")
			return slices.Contains(environ.Visibility, name)
		})
	}
	var linger time.Duration
	if s.name() == "qrsh" { // to kill it would kill its task, for which Grid Engine ends the whole job
		linger = cleanupTime
	}
	conn, err := startChild(cmd, linger)
	if err != nil {
		return nil, fmt.Errorf("starting %s: %w", s.name(), err)
	}
	return conn, nil
}

// explain says why /bin/sh ended before its first message.
func (s remoteShell) explain(transcript string) error {
	switch last := lastLines(transcript, 1); {
	case !strings.HasPrefix(last, "exit status ") && !strings.HasPrefix(last, "signal: "):
		return fmt.Errorf("%w%s", errNoStdin, quoted(transcript))
	case containsAny(transcript, "container not found", "does not have a host assigned"):
		return sshclient.Errorf(sshclient.Down, "the pod is not running yet")
	case !s.isScheduler && !errors.Is(explainOpenSSH(transcript), errLoginEnded): // it may wrap ssh
		return explainOpenSSH(transcript)
	case strings.Contains(transcript, "didn't accept task"):
		return fmt.Errorf("%w%s", errNoSlot, quoted(transcript))
	}
	return fmt.Errorf("%s did not start /bin/sh; see why below, or use --launcher ssh%s", s.name(), quoted(transcript))
}

// start talks to the agent through a remote shell's stdin and stdout if it can, and otherwise has it call back.
func (s remoteShell) start(ctx context.Context, host hostfile.Host) (*Conn, error) {
	r := route{
		open:    func(context.Context, string) (*Conn, error) { return s.run("/bin/sh") },
		explain: s.explain,
		silence: "no answer through " + s.name(),
	}
	conn, err := s.starter.start(ctx, host.String(), r)
	giveUp := jobclock.Now().Add(slotTimeout)
	for errors.Is(err, errNoSlot) && jobclock.Now().Before(giveUp) {
		time.Sleep(longPause)
		conn, err = s.starter.start(ctx, host.String(), r)
	}
	if err == nil {
		conn.inherits = s.name() == "blaunch"
	}
	if !errors.Is(err, errNoStdin) {
		return conn, err
	}
	listener, err := s.starter.listen(s.starter.opts.Ports)
	if err != nil {
		return nil, err
	}
	s.starter.opts.Events.Emit(event.CallbackExpected{Host: host.String(), Program: s.name(), Port: int(listener.Port())})
	if !s.noStdout && s.passesStdout(ctx) {
		conn, err = s.inviteByArgument(ctx, listener)
	} else {
		conn, err = s.inviteByFile(ctx, listener)
	}
	if err != nil {
		return nil, fmt.Errorf("%s passes no stdin, so the host needs gorun at %s, or where --agent says: %w",
			s.name(), s.starter.agentPath(), err)
	}
	return conn, nil
}

func (s remoteShell) passesStdout(ctx context.Context) bool {
	const word = "gorun-starts-here"
	ctx, cancel := jobclock.WithTimeout(ctx, s.starter.opts.ConnectTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, s.words[0], slices.Concat(s.words[1:], []string{"/bin/echo", word})...)
	cmd.WaitDelay = time.Second
	out, _ := cmd.Output()
	return bytes.Contains(out, []byte(word))
}

// inviteByArgument starts an agent that makes its own key, and announces it on stdout.
func (s remoteShell) inviteByArgument(ctx context.Context, listener *dialback.Listener) (*Conn, error) {
	if !isShellWord(strings.TrimPrefix(s.starter.agentPath(), "~/")) {
		return nil, errors.New("that path has characters that a shell would act on")
	}
	parent, err := s.run(s.starter.agentPath(), agentFlag(listener))
	if err != nil {
		return nil, err
	}
	if _, err := s.starter.awaitGreeting(ctx, parent); err != nil {
		return nil, err
	}
	return s.starter.awaitCall(ctx, listener, parent.key, parent)
}

// inviteByFile hands an agent its key in a start-up script that only this user can read.
func (s remoteShell) inviteByFile(ctx context.Context, listener *dialback.Listener) (*Conn, error) {
	key := dialback.NewKey()
	prelude := "exec >/dev/null; export " + keyVariable + "=" + key.Secret()
	script, err := s.starter.script(route{prelude: prelude, callBack: listener}, installHints{})
	if err != nil {
		return nil, err
	}
	path, err := saveShared(script)
	if err != nil {
		return nil, err
	}
	defer os.Remove(path)
	parent, err := s.run("/bin/sh", path)
	if err != nil {
		return nil, err
	}
	conn, err := s.starter.awaitCall(ctx, listener, key.ID(), parent)
	if err != nil {
		return nil, fmt.Errorf("%w\n    (the host must share %s; what it printed is in the job's own output)", err, filepath.Dir(path))
	}
	return conn, nil
}

// saveShared writes a private file in a directory that a job's hosts are likely to share.
func saveShared(text string) (string, error) {
	home, _ := os.UserHomeDir()
	current, _ := os.Getwd()
	for _, dir := range []string{home, current, os.Getenv("PBS_O_WORKDIR")} {
		if dir == "" || !isShellWord(dir) {
			continue
		}
		file, err := os.CreateTemp(dir, ".gorun-start-")
		if err != nil {
			continue
		}
		_, err = file.WriteString(text)
		if errors.Join(err, file.Close()) == nil {
			return file.Name(), nil
		}
		_ = os.Remove(file.Name())
	}
	return "", errors.New("neither the home directory nor this one can take the agent's key; " +
		"run gorun in a shared directory that has room, and a plain name")
}
