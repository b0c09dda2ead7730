package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/netif"
	"github.com/gorun-hpc/gorun/internal/ports"
	"github.com/gorun-hpc/gorun/internal/rdma"
	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/schedgpus"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/launcher/internal/workdir"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A host is what the agent learnt before any rank starts.
type host struct {
	machine    json.RawMessage
	topology   *topology.Machine
	interfaces []string     // the names of those that ranks' libraries are to use
	staged     *workdir.Dir // nil unless the staged files were sent here
	programs   []program
}

// A program is a command as it runs on this host.
type program struct {
	asked   wire.Program
	problem wire.Problem // why it cannot run, if its Status is not 0
	path    string
	args    []string
	dir     string
	env     environ.Env
	entries []string // env, sorted once for all ranks
}

// prepare answers Setup.
func (a *agent) prepare() {
	ready := &wire.Ready{
		BootID:     code.BootID(),
		Quota:      a.quota,
		RDMA:       len(rdma.Live()) > 0,
		Visibility: map[string]string{},
	}
	for _, name := range schedgpus.Variables {
		if value, ok := os.LookupEnv(name); ok {
			ready.Visibility[name] = value
		}
	}
	maps.Copy(ready.Visibility, mapping.GPUVariables(os.Environ()))
	ready.Problem = a.survey(ready)
	a.conn.Send(*ready)
}

func (a *agent) survey(ready *wire.Ready) wire.Problem {
	machine, err := a.discover()
	if err == nil {
		ready.Machine, err = json.Marshal(machine)
	}
	if err != nil {
		return wire.Problem{Status: wire.StatusHost, Text: "cannot read the hardware: " + err.Error()}
	}
	if a.setup.WantAddresses || len(a.setup.Interfaces) > 0 {
		if ready.Addresses, err = netif.Local(a.setup.Interfaces); err != nil {
			return wire.Problem{Status: wire.StatusUsage, Text: err.Error()}
		}
	}
	go holdOwnFile()
	staged, err := a.stage(ready)
	if err != nil {
		return cannotStage(err)
	}

	ready.Usage = a.sharing.survey(a.setup.Claimant, machine) // last, so that it is fresh
	found := &host{machine: ready.Machine, topology: machine, staged: staged}
	if a.setup.ExportInterfaces {
		found.interfaces = interfaceNames(ready.Addresses)
	}
	for _, p := range a.setup.Programs {
		resolved := a.resolveIn(p, staged)
		found.programs = append(found.programs, resolved)
		ready.Programs = append(ready.Programs, resolved.problem)
	}
	if dir, missing := a.defaultDir(staged); missing {
		ready.Warning = fmt.Sprintf("there is no directory %s, so ranks start in %s", a.setup.Dir, dir)
	}
	a.host.Store(found)
	if len(a.setup.Programs) > 0 {
		ready.Code = a.examine(a.setup.Programs)
	}
	return wire.Problem{}
}

// resolveIn chooses a program's directory, and finds it from there.
func (a *agent) resolveIn(p wire.Program, staged *workdir.Dir) program {
	dir := p.Dir
	if dir == "" {
		dir, _ = a.defaultDir(staged)
	}
	resolved, problem := a.resolve(p, dir, staged)
	resolved.asked, resolved.args, resolved.problem = p, p.Args, problem
	return resolved
}

func enterable(dir string) error {
	if dir == "" {
		return syscall.ENOENT
	}
	return unix.Access(dir+"/.", unix.X_OK)
}

func (a *agent) resolve(p wire.Program, dir string, staged *workdir.Dir) (program, wire.Problem) {
	if err := enterable(dir); err != nil {
		return program{}, wire.Problem{Status: wire.StatusUsage, Text: fmt.Sprintf("cannot enter %s: %v; create it there, or change --wdir", dir, err)}
	}
	env := a.ranksEnv()
	env.Set("PWD=" + dir)
	if a.setup.Ports != (ports.Range{}) {
		env.Set(ports.Variable + "=" + a.setup.Ports.String())
	}
	name := p.Args[0]
	if len(a.setup.Files) > 0 {
		stageDir, _ := a.defaultDir(staged)
		env.Set("GORUN_STAGE_DIR=" + stageDir)
	}
	if p.Staged != nil {
		name = p.Staged.Source
		if staged != nil {
			name = filepath.Join(staged.Path(), p.Staged.Name)
		}
	}
	env.Set(p.Env...)
	path, err := code.Find(name, dir, env.Get("PATH"))
	if err != nil {
		return program{}, cannotRun(p.Args[0], err)
	}
	return program{path: path, dir: dir, env: env, entries: env.Entries()}, wire.Problem{}
}

func cannotRun(name string, err error) wire.Problem {
	if errors.Is(err, fs.ErrNotExist) {
		remedy := "check the path, or send it with --stage"
		if !strings.Contains(name, "/") {
			remedy = "install it there, or give its path"
		}
		return wire.Problem{Status: wire.StatusNotFound, Text: fmt.Sprintf("%q not found; %s", name, remedy)}
	}
	remedy := "it must be an executable file on a file system without noexec"
	if strings.HasSuffix(name, ".py") {
		remedy = "put python3 before it, or give torchrun's flags, such as --nproc-per-node"
	}
	return wire.Problem{Status: wire.StatusCannotRun, Text: fmt.Sprintf("cannot run %q: %v; %s", name, err, remedy)}
}
