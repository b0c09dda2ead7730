package agent

import (
	"cmp"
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
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/grant"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
	"github.com/gorun-hpc/gorun/mapping"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// A host is what the agent learnt before any rank starts.
type host struct {
	machine    json.RawMessage
	topology   *topology.Machine
	interfaces []string // the names of those that ranks' libraries are to use
	staged     string   // the directory of the staged files, if they were copied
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
	kernel, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	ready := &wire.Ready{
		Kernel:     strings.TrimSpace(string(kernel)),
		Quota:      a.quota,
		RDMA:       len(rdma.Live()) > 0,
		Visibility: map[string]string{},
	}
	for _, name := range grant.Variables {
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
	staged, err := a.stage()
	if err != nil {
		return wire.Problem{Status: wire.StatusHost, Text: cannotStage(err)}
	}

	ready.Usage = a.sharing.survey(a.setup.Claimant, machine) // last, so that it is fresh
	found := &host{machine: ready.Machine, topology: machine, staged: staged}
	if a.setup.ExportInterfaces {
		found.interfaces = interfaceNames(ready.Addresses)
	}
	for _, p := range a.setup.Programs {
		resolved, warning := a.resolveIn(p, staged)
		found.programs = append(found.programs, resolved)
		ready.Programs, ready.Warning = append(ready.Programs, resolved.problem), cmp.Or(warning, ready.Warning)
	}
	a.host.Store(found)
	return wire.Problem{}
}

// resolveIn chooses a program's directory, and finds it from there.
func (a *agent) resolveIn(p wire.Program, staged string) (_ program, warning string) {
	dir := cmp.Or(p.Dir, staged, a.setup.Dir)
	if p.Dir == "" && enterable(dir) != nil {
		if dir, _ = os.UserHomeDir(); enterable(dir) != nil {
			dir = "/"
		}
		warning = fmt.Sprintf("there is no directory %s, so ranks start in %s", a.setup.Dir, dir)
	}
	resolved, problem := a.resolve(p, dir, staged)
	resolved.asked, resolved.args, resolved.problem = p, p.Args, problem
	return resolved, warning
}

func enterable(dir string) error {
	if dir == "" {
		return syscall.ENOENT
	}
	return unix.Access(dir+"/.", unix.X_OK)
}

func (a *agent) resolve(p wire.Program, dir, staged string) (program, wire.Problem) {
	if err := enterable(dir); err != nil {
		return program{}, wire.Problem{Status: wire.StatusUsage, Text: fmt.Sprintf("cannot enter %s: %v; create it there, or change --wdir", dir, err)}
	}
	env := environ.Env{}
	env.Set(environ.OfHost(os.Environ(), a.setup.DropInherited)...)
	env.Set(a.setup.Env...)
	env.Set("PWD=" + dir)
	if a.setup.Ports != (ports.Range{}) {
		env.Set(ports.Variable + "=" + a.setup.Ports.String())
	}
	name := p.Args[0]
	if len(a.setup.Files) > 0 {
		env.Set("GORUN_STAGE_DIR=" + cmp.Or(staged, a.setup.Dir))
	}
	if p.Staged != nil {
		if name = p.Staged.Source; staged != "" {
			name = filepath.Join(staged, p.Staged.Name)
		}
	}
	env.Set(p.Env...)
	path, err := find(name, dir, env.Get("PATH"))
	if err != nil {
		return program{}, cannotRun(p.Args[0], err)
	}
	return program{path: path, dir: dir, env: env, entries: env.Entries()}, wire.Problem{}
}

// find looks for a program as the rank's shell would and then, as mpirun does, in its directory.
// exec.LookPath knows only this process's PATH and directory.
func find(name, dir, path string) (string, error) {
	places := append(filepath.SplitList(cmp.Or(path, "/usr/local/bin:/usr/bin:/bin")), "")
	if strings.Contains(name, "/") {
		places = []string{""}
	}
	problem := error(syscall.ENOENT)
	for _, place := range places {
		file := name
		if place != "" {
			file = place + "/" + name
		}
		if !filepath.IsAbs(file) {
			file = dir + "/" + file // not cleaned, as ".." may follow a symbolic link
		}
		info, err := os.Stat(file)
		switch {
		case (err != nil || info.IsDir()) && len(places) > 1:
		case err != nil:
			problem = errors.Unwrap(err)
		case info.IsDir():
			problem = syscall.EISDIR
		default:
			if problem = unix.Access(file, unix.X_OK); problem == nil {
				return file, nil
			}
		}
	}
	return "", problem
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
