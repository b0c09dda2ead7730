package options

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/textfile"
	"github.com/gorun-hpc/gorun/launcher"
)

const (
	// maxTaskFileSize leaves a million tasks a line of over a hundred bytes each.
	maxTaskFileSize = 128 << 20
	// maxReuse bounds what a TaskParser keeps: the jobs that it remembers, and the lines whose values one parser has gathered.
	maxReuse = 1000
)

// A TaskParser makes the jobs of a sweep's tasks. A task's line is read as if it followed the flags of the sweep's own.
type TaskParser struct {
	// Warn gets each warning about a task's flags, unless the same has come before.
	Warn func(launcher.Event)
	// CommonFlags holds the words of the flags that all tasks have.
	CommonFlags []string

	sweep   *Invocation
	checker *parser
	checked int
	jobs    map[string]launcher.Job // by flags and program
	warned  map[string]bool
}

// NewTaskParser returns the parser for the tasks of this command line, or an error if it has a flag that no sweep can obey.
func (inv *Invocation) NewTaskParser() (*TaskParser, error) {
	if len(inv.sections) > 1 {
		return nil, errors.New("a ':' would start another program, which only a line of --tasks may do; put -- before the program to pass it on")
	}
	for _, name := range []string{"output-dir", "profile"} {
		if inv.HasFlag(name) {
			return nil, fmt.Errorf("with --%s, every task would write to the same place; a line of --tasks may have its own", name)
		}
	}
	t := &TaskParser{sweep: inv, jobs: map[string]launcher.Job{}, warned: map[string]bool{}}
	t.CommonFlags = inv.line.Args[:len(inv.line.Args)-len(inv.Operands())]
	if n := len(t.CommonFlags); n > 0 && t.CommonFlags[n-1] == "--" {
		t.CommonFlags = t.CommonFlags[:n-1]
	}
	for _, warning := range inv.Warnings {
		t.warned[warning.Text()] = true
	}
	return t, refuseInSweep(inv.flags.WasGiven)
}

func refuseInSweep(given func(name string) bool) error {
	for _, refused := range []struct{ name, reason string }{
		{"report", "each run's result is in results.jsonl"},
		{"app", "use --tasks, where a line may have several programs with ':' between them"},
		{"stdin", "tasks have no input"},
		{"spares", "a task whose host is lost runs again on another anyway"},
		{"min-ranks", "a task always runs at its full size"},
	} {
		if given(refused.name) {
			return fmt.Errorf("--%s is not for sweeps: %s", refused.name, refused.reason)
		}
	}
	return nil
}

// ReadFile returns the text of a file of tasks or values. The path "-" means standard input.
func (t *TaskParser) ReadFile(path string) (string, error) {
	read := func(r io.Reader, name string) (string, error) { return textfile.ReadUpTo(r, name, maxTaskFileSize) }
	return load(t.sweep.Files, path, func(path string) (string, error) {
		if path == "-" {
			return read(os.Stdin, path)
		}
		return textfile.Load(path, read)
	})
}

// CountFlags checks the flags at the start of a task's line, and returns how many words they take, with a -- after them.
func (t *TaskParser) CountFlags(words []string) (int, error) {
	if t.checked%maxReuse == 0 {
		t.checker = newParser(t.sweep.cli, Command{Name: t.sweep.Command.Name, Shared: AllFlags})
	}
	t.checked++
	p := t.checker
	p.sections = append(p.sections[:0], section{})
	clear(p.earlier)
	rest, err := p.parseFlags(words)
	if err == nil && p.Info != "" {
		err = errors.New("that flag belongs on the command line")
	}
	if err != nil {
		return 0, err
	}
	if len(rest) > 0 && rest[0] == "--" {
		rest = rest[1:]
	}
	return len(words) - len(rest), refuseInSweep(p.flags.WasGiven)
}

// Job returns a task's job. In a task that has a Place, which is a line of a file, a ':' starts another program.
func (t *TaskParser) Job(task launcher.Task) (launcher.Job, error) {
	own, endsFlags := slices.Clip(task.Flags), slices.Contains(task.Flags[max(len(task.Flags)-1, 0):], "--")
	if _, _, more := cutProgram(task.Args); (more || slices.Index(task.Args, "--") == 1) && task.Place != "" && !endsFlags {
		return t.parse(slices.Concat(own, task.Args))
	}
	if !endsFlags {
		own = append(own, "--")
	}
	// No argument after the program's name changes anything else in the job, so tasks that differ only there are parsed once.
	own = append(own, task.Args[0])
	key := strings.Join(own, "\x00")
	job, known := t.jobs[key]
	if !known {
		var err error
		if job, err = t.parse(own); err != nil {
			return job, err
		}
		if len(t.jobs) == maxReuse {
			clear(t.jobs)
		}
		t.jobs[key] = job
	}
	program := job.Programs[0]
	program.Args = slices.Concat(program.Args, task.Args[1:])
	job.Programs = []launcher.Program{program}
	return job, nil
}

func (t *TaskParser) parse(words []string) (launcher.Job, error) {
	p := newParser(t.sweep.cli, t.sweep.Command)
	p.Files.loaded = t.sweep.Files.loaded
	if err := p.parse(slices.Concat(t.CommonFlags, words)); err != nil {
		return launcher.Job{}, err
	}
	if err := t.applyDefaults(p); err != nil {
		return launcher.Job{}, err
	}
	if err := p.complete(); err != nil {
		return launcher.Job{}, err
	}
	for _, warning := range p.Warnings {
		if _, isOrigin := warning.(launcher.SettingOrigin); !isOrigin && !t.warned[warning.Text()] && len(t.warned) < maxReuse {
			t.warned[warning.Text()] = true
			t.Warn(warning)
		}
	}
	if p.HasFlag("nnodes") && p.Job.Placement.MinRanks > 0 {
		return launcher.Job{}, errors.New("a task always runs at its full size, so give --nnodes one number")
	}
	if !p.HasFlag("output-dir") && !p.HasFlag("log-dir") { // a saved default would be the same for every task
		p.Job.OutputDir = ""
	}
	job := p.SweepJob()
	return job, checkTaskJob(job, t.sweep.Job)
}

// applyDefaults gives a task one rank, or under torchrun's flags one host, unless its flags say otherwise.
// It also lets the task's own hosts replace the sweep's.
func (t *TaskParser) applyDefaults(p *parser) error {
	common := t.sweep.sections[0]
	first := &p.sections[0]
	hasOwnHosts := len(first.hosts) > len(common.hosts) || first.hostfile != common.hostfile
	if hasOwnHosts {
		first.hosts = first.hosts[len(common.hosts):]
	}
	if p.HasFlag("nproc-per-node") {
		if hasOwnHosts || p.HasFlag("nnodes") {
			return nil
		}
		return p.flags.Give("nnodes", "1")
	}
	isSized := p.placement.perUnit > 0 || p.Job.Placement.Policy.PerUnit > 0 || p.HasFlag("nnodes") ||
		p.placement.mappingFile != "" || p.placement.rankfile != ""
	for i := range p.sections {
		if p.sections[i].ranks == 0 && !isSized {
			p.sections[i].ranks = 1
		}
	}
	return nil
}

// SweepJob returns the Job with the hosts as a sweep uses them. A Slurm job that has one task on a node has given
// the sweep all its CPUs and GPUs there.
func (inv *Invocation) SweepJob() launcher.Job {
	job := inv.Job
	job.Placement.Spares, job.Placement.MinRanks = false, 0 // a saved default may have set these
	if inv.hosts.fromSlurm {
		hosts := slices.Clone(job.Placement.Hosts)
		for i, limit := range slurmLimits(hosts) {
			hosts[i].Slots = max(hosts[i].Slots, limit)
		}
		job.Placement.Hosts = hosts
	}
	return job
}

// SweepSettings returns what the command line gives to every task, and is likely to change its result. dir is the sweep's.
// Hosts, limits and the like are left out, because a sweep is often resumed with others.
func (inv *Invocation) SweepSettings(dir string) map[string]string {
	common, request := inv.sections[0], inv.Job.Placement
	variables := map[string]string{}
	for _, variable := range slices.Concat(inv.env, common.env) {
		name, value, _ := strings.Cut(variable, "=")
		variables[name] = value
	}
	hash := sha256.Sum256(fmt.Appendf(nil, "%q", variables)) // the values may be secrets
	ranks := strconv.Itoa(max(common.ranks, 1))
	if inv.HasFlag("nnodes") {
		ranks = strconv.Itoa(request.Programs[0].Ranks)
	} else if request.Policy.PerUnit > 0 {
		ranks += fmt.Sprintf(", %d per %s", request.Policy.PerUnit, request.Policy.MapBy)
	}
	// The path leads from the sweep's directory, so that a project can be moved along with its results.
	workDir, _ := filepath.Rel(realPath(dir), realPath(common.dir))
	return map[string]string{"set of variables": hex.EncodeToString(hash[:8]), "number of ranks": ranks, "working directory": workDir}
}

// realPath returns an absolute path without symbolic links. Its last parts need not exist.
func realPath(path string) string {
	path, _ = filepath.Abs(path)
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path && path != "" {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}

func checkTaskJob(job, sweep launcher.Job) error {
	hostSettings := func(j launcher.Job) []any {
		return []any{j.Connection, j.Method, j.Topology, j.Placement.Policy.GPUsPerNode}
	}
	switch {
	case !reflect.DeepEqual(hostSettings(job), hostSettings(sweep)):
		return errors.New("all tasks share the logins, so flags that say how to reach hosts, or what they have, belong on the command line")
	case job.HeartbeatTimeout < 0:
		return errors.New("a sweep needs a --heartbeat-timeout: without one, a host that is cut off would keep its tasks for ever")
	}
	return nil
}
