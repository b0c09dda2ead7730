// Package remote starts an agent on a host and returns a byte stream to it.
package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gorun-hpc/gorun/hostfile"
	"github.com/gorun-hpc/gorun/internal/ports"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/slurm"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshclient"
	"github.com/gorun-hpc/gorun/launcher/internal/remote/sshconfig"
	"github.com/gorun-hpc/gorun/launcher/option"
)

// Options configure a Dialer.
type Options struct {
	option.Connection
	Method option.Method
	Self   string      // the agent to run or send otherwise; by default, this program
	Ports  ports.Range // where agents may call back
	Events event.Sink  // is told how each host is reached, and which ones are late; it may be nil
}

const defaultConnectTimeout = 30 * time.Second

// A Dialer starts agents. It is safe for concurrent use.
type Dialer struct {
	opts       Options
	hostname   string
	useSlurm   bool
	client     *sshclient.Client
	awaited    *awaited
	allocation allocation
	callbacks  switchboard
	fellBack   sync.Once     // the warning that SSH stands in for something else
	transfers  chan struct{} // holds a token for each host that is being sent the agent

	// What a launch on this machine alone does not need is read on first use.
	config       func() (*sshconfig.Config, error)
	native       func() (*native, error)
	grant        func() (*native, error)
	hasTicket    func() bool
	binary       func() (*binary, error)
	ownAddresses func() map[netip.Addr]bool
	opened       atomic.Pointer[binary]

	configFile *os.File // SSHConfig, if its name is not fit for a shell
}

// NewDialer checks the options. It contacts nothing.
func NewDialer(opts Options) (*Dialer, error) {
	opts.Method = cmp.Or(opts.Method, option.MethodAuto)
	opts.ConnectTimeout = cmp.Or(opts.ConnectTimeout, defaultConnectTimeout)
	switch opts.Method {
	case option.MethodAuto, option.MethodSSH, option.MethodOpenSSH, option.MethodLocal, option.MethodPBS, option.MethodLSF, option.MethodGridEngine, option.MethodKubectl:
	case option.MethodSlurm:
		if !slurm.Available() {
			return nil, errors.New("--launcher slurm needs an allocation and srun; run gorun under salloc or sbatch")
		}
	default:
		return nil, fmt.Errorf("unknown launcher %q; choose auto, ssh, openssh, slurm, pbs, lsf, sge, kubectl or local", opts.Method)
	}
	if opts.Self == "" {
		self, err := os.Executable()
		if err != nil {
			return nil, fmt.Errorf("finding the agent: %w", err)
		}
		opts.Self = self
	}
	// A login starts in the home directory, but a relative path was typed in this one.
	if strings.Contains(opts.Agent, "/") && !strings.HasPrefix(opts.Agent, "~/") {
		agent, err := filepath.Abs(opts.Agent)
		if err != nil {
			return nil, fmt.Errorf("--agent: %w", err)
		}
		opts.Agent = agent
	}

	d := &Dialer{
		opts:         opts,
		useSlurm:     opts.Method == option.MethodSlurm || opts.Method == option.MethodAuto && len(opts.SSHCommand) == 0 && slurm.Available(),
		client:       sshclient.New(),
		awaited:      &awaited{events: opts.Events, limit: opts.ConnectTimeout, waits: map[*wait]bool{}},
		transfers:    make(chan struct{}, maxTransfers),
		config:       sync.OnceValues(func() (*sshconfig.Config, error) { return sshconfig.Load(opts.SSHConfig) }),
		native:       sync.OnceValues(func() (*native, error) { return findNative(opts.Method) }),
		hasTicket:    sync.OnceValue(hasKerberosTicket),
		ownAddresses: sync.OnceValue(interfaceAddresses),
	}
	d.hostname, _ = os.Hostname()
	d.grant = sync.OnceValues(d.findGrant)
	d.binary = sync.OnceValues(func() (*binary, error) {
		b, err := openBinary(opts.Self)
		d.opened.Store(b)
		return b, err
	})
	if opts.Method != option.MethodAuto {
		if _, err := d.native(); err != nil {
			return nil, err
		}
	}
	if opts.SSHConfig != "" {
		if err := d.checkConfig(); err != nil {
			return nil, fmt.Errorf("--ssh-config: %w", err)
		}
		if !isShellWord(opts.SSHConfig) {
			var err error
			if d.configFile, err = os.Open(opts.SSHConfig); err != nil {
				return nil, fmt.Errorf("--ssh-config: %w", err)
			}
		}
	}
	return d, nil
}

// Close releases what the connections share, such as logins to jump hosts. Call it after closing them.
func (d *Dialer) Close() error {
	d.client.Close()
	d.callbacks.close()
	d.allocation.close()
	if d.configFile != nil {
		_ = d.configFile.Close()
	}
	if b := d.opened.Swap(nil); b != nil {
		return b.file.Close()
	}
	return nil
}

// Dial starts an agent on host and returns once it has greeted. ctx bounds only the dialling.
// Errors leave out the host's name where they can, so that hosts with one cause can be listed together.
func (d *Dialer) Dial(ctx context.Context, host hostfile.Host) (*Conn, error) {
	if strings.HasPrefix(host.Name, "-") { // ssh would take it for an option
		return nil, errors.New("a host name can't start with \"-\"")
	}
	if conn, handled, err := d.dialSlurm(ctx, host); handled {
		return conn, err
	}
	return d.dialOutsideSlurm(ctx, host)
}

// reportRoute tells the user, under --verbose, how a host is reached and why.
func (d *Dialer) reportRoute(host, route, reason string) {
	d.opts.Events.Emit(event.RouteChosen{Host: host, Route: route, Reason: reason})
}

// await returns what get, which remembers its result, returns, unless ctx ends first.
func await[T any](ctx context.Context, get func() (*T, error)) (*T, error) {
	done := make(chan struct{})
	go func() {
		_, _ = get()
		close(done)
	}()
	select {
	case <-done:
		return get()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
