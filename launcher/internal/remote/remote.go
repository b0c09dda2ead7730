// Package remote starts an agent on a host and returns a byte stream to it.
package remote

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
)

// A Method is a way to reach hosts.
type Method string

// The methods. The zero Method is Auto.
const (
	Auto    Method = "auto"    // Slurm inside an allocation; else SSH, or OpenSSH where that falls short
	SSH     Method = "ssh"     // the built-in client
	OpenSSH Method = "openssh" // the system's client
	Slurm   Method = "slurm"   // srun
	Local   Method = "local"   // every host's agent runs on this machine
)

// Options configure a Dialer.
type Options struct {
	Method         Method
	SSHConfig      string        // read in place of the user's and the system's ssh_config
	SSHCommand     []string      // a client and its options, to run in place of ssh; implies OpenSSH
	Agent          string        // an agent that is already on the hosts
	Self           string        // the agent to run or send otherwise; by default, this program
	ConnectTimeout time.Duration // how long a host is retried, or may stay silent while its agent starts
	Notice         func(string)  // takes a line for the user; calls never overlap
}

const defaultConnectTimeout = 30 * time.Second

// A Dialer starts agents. It is safe for concurrent use.
type Dialer struct {
	opts Options
}

// NewDialer checks the options. It contacts nothing.
func NewDialer(opts Options) (*Dialer, error) {
	opts.Method = cmp.Or(opts.Method, Auto)
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, defaultConnectTimeout)
	switch opts.Method {
	case Auto, SSH, OpenSSH, Slurm, Local:
	default:
		return nil, fmt.Errorf("unknown launcher %q; choose auto, ssh, openssh, slurm or local", opts.Method)
	}
	if opts.Self == "" {
		self, err := os.Executable()
		if err != nil {
			return nil, fmt.Errorf("finding the agent: %w", err)
		}
		opts.Self = self
	}
	return &Dialer{opts: opts}, nil
}

// Close releases what the connections share. Call it after closing them.
func (d *Dialer) Close() error { return nil }

// Dial starts an agent on host and returns once it has greeted. ctx bounds only the dialling.
// Errors leave out the host's name where they can, so that hosts with one cause can be listed together.
func (d *Dialer) Dial(ctx context.Context, host hostfile.Host) (*Conn, error) {
	if name, _ := os.Hostname(); d.opts.Method != Local && host.Name != name && host.Name != "localhost" {
		return nil, fmt.Errorf("launcher %s can't reach other hosts yet", d.opts.Method)
	}
	conn, err := startChild(exec.Command(cmp.Or(d.opts.Agent, d.opts.Self), agentArg), cleanupTime)
	if err != nil {
		return nil, fmt.Errorf("starting the agent: %w", err)
	}
	conn.local = true
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	_, _, err = conn.next()
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		defer conn.Close()
		return nil, fmt.Errorf("the agent did not start%s", quoted(conn.transcript()))
	}
	return conn, nil
}
