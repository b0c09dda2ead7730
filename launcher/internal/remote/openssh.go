package remote

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// batchOptions keep ssh from prompting, from leaving a master running, and from hiding its reasons.
var batchOptions = []string{
	"-T", "-x", "-oBatchMode=yes", "-oControlMaster=no", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no", "-oLogLevel=INFO",
}

// noPrompt is needed because BatchMode does not reach a jump host's ssh.
const noPrompt = "SSH_ASKPASS_REQUIRE=never"

// commandLine completes a command that takes ssh's options, up to the host.
func (c *sshClients) commandLine(command []string, host hostfile.Host, t *sshconfig.Target) []string {
	args := slices.Clone(command)
	if c.configFile != nil && (t.On("proxyjump") || t.Undecided()) {
		// For ProxyJump, ssh puts this name in a shell command, unquoted.
		args = append(args, "-F", fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), c.configFile.Fd()))
	} else if c.opts.SSHConfig != "" {
		args = append(args, "-F", c.opts.SSHConfig)
	}
	return append(append(args, loginOptions(host)...), host.Name)
}

func loginOptions(host hostfile.Host) (options []string) {
	if host.User != "" {
		options = append(options, "-l", host.User)
	}
	if host.Port != 0 {
		options = append(options, "-p", strconv.Itoa(host.Port))
	}
	return options
}

// An UnknownKeyError is a failure that the user can cure by logging in once.
type UnknownKeyError struct {
	error
	Command string // what to type before the host's name
}

func (e *UnknownKeyError) Unwrap() error { return e.error }

// withLoginCommand turns the failure for an unknown host key into an UnknownKeyError.
func (d *Dialer) withLoginCommand(err error, host hostfile.Host) error {
	if !errors.Is(err, sshclient.ErrUnknownKey) {
		return err
	}
	command := []string{"ssh"}
	if len(d.opts.SSHCommand) > 0 {
		command = slices.Clone(d.opts.SSHCommand)
	}
	if d.opts.SSHConfig != "" {
		command = append(command, "-F", d.opts.SSHConfig)
	}
	return &UnknownKeyError{err, text.Command(append(command, loginOptions(host)...))}
}

// startOpenSSH logs in with an ssh program. command holds the program, and any options that the user gave it.
func (c *sshClients) startOpenSSH(ctx context.Context, host hostfile.Host, t *sshconfig.Target, command []string, retry retryPolicy) (*Conn, error) {
	program, args := command[0], c.commandLine(command, host, t)[1:]
	open := func(ctx context.Context, _ string) (*Conn, error) {
		ours := slices.Clone(batchOptions) // ssh keeps the first value that it is given
		if t.On("remotecommand") {
			ours = append(ours, "-oRemoteCommand=none")
		}
		mayBeLax := len(command) > 1 || t.Undecided() || t.Is("stricthostkeychecking", "no", "off", "false")
		if mayBeLax && acceptsChangedKeys(ctx, program, args) {
			ours = append(ours, "-oStrictHostKeyChecking=accept-new")
		}
		cmd := exec.Command(program, slices.Concat(ours, args, []string{shellCommand})...)
		cmd.Env = append(os.Environ(), noPrompt)
		conn, err := startChild(cmd, 0)
		if err != nil {
			return nil, fmt.Errorf("starting the SSH client: %w", err)
		}
		return conn, nil
	}
	r := route{open: open, explain: explainOpenSSH, silence: "no answer through " + program, retry: retry}
	return c.starter.start(ctx, host.String(), r)
}

// acceptsChangedKeys asks ssh whether it is configured to go on when a host's key has changed.
func acceptsChangedKeys(ctx context.Context, program string, args []string) bool {
	cmd := exec.CommandContext(ctx, program, append([]string{"-G"}, args...)...)
	cmd.WaitDelay = time.Second
	settings, _ := cmd.Output()
	return bytes.Contains(settings, []byte("\nstricthostkeychecking false\n"))
}

// checkConfig refuses a file that was asked for, if neither this program nor OpenSSH can make sense of it.
func (c *sshClients) checkConfig() error {
	config, err := c.config()
	if err != nil || config.Unclear() == nil {
		return err
	}
	ctx, cancel := jobclock.WithTimeout(context.Background(), c.opts.ConnectTimeout)
	defer cancel()
	if c.opts.Method != option.MethodSSH && exec.CommandContext(ctx, "ssh", "-G", "-F", c.opts.SSHConfig, "localhost").Run() == nil {
		return nil
	}
	return config.Unclear()
}

// explainOpenSSH turns what ssh printed into the failure that the built-in client would report.
func explainOpenSSH(transcript string) error {
	find := func(pattern string) []string { return regexp.MustCompile(pattern).FindStringSubmatch(transcript) }
	if m := find(`(?s)Offending \S+ key in ([^\n]+):(\d+)\n.*ost key for (\S+) has changed`); m != nil {
		line, _ := strconv.Atoi(m[2])
		return sshclient.ChangedKey(m[3], m[1], line)
	}
	if strings.Contains(transcript, "Host key verification failed") {
		if containsAny(strings.ToLower(transcript), "revoked", "certificate", "changed") {
			return errors.New("ssh refuses the host key or its certificate" + quoted(transcript))
		}
		return sshclient.ErrUnknownKey
	}
	if m := find(`(?s)^(.*?)\s*(\S+)@\S+: Permission denied \((\S+)\)`); m != nil {
		return fmt.Errorf("%w%s", sshclient.Refused(sshclient.Final, m[2], m[3]), quoted(m[1]))
	}
	if m := find(`ssh: connect to host \S+ port \d+: (.*)`); m != nil {
		return sshclient.Errorf(sshclient.Down, "%s", strings.ToLower(m[1]))
	}
	switch {
	case strings.Contains(transcript, "Temporary failure in name resolution"):
		return sshclient.ErrNoResolver
	case strings.Contains(transcript, "Could not resolve hostname"):
		return sshclient.ErrNoSuchHost
	case strings.Contains(transcript, "administratively prohibited"):
		return sshclient.ErrNoForwarding
	case containsAny(transcript, "timed out during banner exchange", "stdio forwarding failed"):
		return sshclient.ErrSilent
	case containsAny(transcript, "_exchange_identification") && !containsAny(transcript, "not found", "No such file"):
		proxySaid := find(`(?s)^(.*?)\s*\w*_exchange_identification`)[1]
		return fmt.Errorf("%w%s", sshclient.ErrHungUp, quoted(proxySaid))
	case strings.HasSuffix(transcript, "exit status 255"):
		return errors.New("ssh failed" + quoted(transcript))
	}
	return loginEnded(transcript)
}
