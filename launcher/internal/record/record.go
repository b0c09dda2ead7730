// Package record keeps a directory of plain files for each job that the gorun command runs. A job's launcher is the only
// process that writes its record, through a [Writer]. Other commands read it through a [Store].
//
// The launcher holds a lock on the record for as long as it lives. That is how a reader tells a live job from a lost one.
package record

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// version changes only if an older gorun would misread a record. New fields and files do not change it.
const version = 1

// The files of a record.
const (
	jobFile    = "job.jsonl" // a Header, and then a Progress for each change of state
	eventsFile = "events.jsonl"
	planFile   = "plan.json"
	OutputFile = "output.log" // of a detached job
	InputFile  = "input"      // the socket from which a detached job reads what is typed to gorun attach
)

// StopSignal is how gorun stop asks a launcher to end its job. A second SIGTERM would cut short the time in which the ranks save.
// This signal never does that, no shell ignores it, and it does nothing to a Go program that has yet to ask for it.
const StopSignal = syscall.SIGPWR

// A State is what a job as a whole is doing.
type State string

// The states.
const (
	Starting State = "starting"
	Waiting  State = "waiting" // for GPUs, or for a restart
	Running  State = "running"
	Stopping State = "stopping"
	Ended    State = "ended"
	Lost     State = "lost" // its launcher died. Readers conclude this; it is never written
)

// A Header holds what is known of a job when it begins.
type Header struct {
	Version   int       `json:"version"`
	Name      string    `json:"name,omitempty"`
	Command   []string  `json:"command"`
	Directory string    `json:"directory"`
	Started   time.Time `json:"started"`
	Host      string    `json:"host"` // where the launcher runs
	PID       int       `json:"pid"`
	PIDSpace  string    `json:"pid_space"` // the boot and the namespace in which PID means the launcher
	Detached  bool      `json:"detached,omitempty"`
	Display   Display   `json:"display,omitzero"`
}

// A Display holds the flags that say how a detached job's output is shown.
type Display struct {
	Tag       bool  `json:"tag,omitempty"`
	Timestamp bool  `json:"timestamp,omitempty"`
	Fold      bool  `json:"fold,omitempty"`
	Ranks     []int `json:"ranks,omitzero"`
}

// A Progress says how far a job has come.
type Progress struct {
	State  State     `json:"state"`
	Since  time.Time `json:"since"`
	HasRun bool      `json:"has_run,omitempty"` // it has been in the state Running

	// The result, once the job has ended.
	Status  int         `json:"status,omitempty"`
	Cause   event.Cause `json:"cause,omitempty"`
	Fault   event.Fault `json:"fault,omitempty"`
	Message string      `json:"message,omitempty"`
}

// A Job is a record as it was when it was read.
type Job struct {
	ID  string
	Dir string
	Header
	Progress
}

// IsLive reports whether the job has neither ended nor been lost.
func (j *Job) IsLive() bool { return j.State != Ended && j.State != Lost }

// IsHere reports whether the job's PID means its launcher to this process.
func (j *Job) IsHere() bool { return j.Host == thisHost() && j.PIDSpace == pidSpace() }

var pidSpace = sync.OnceValue(func() string {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	return fmt.Sprintf("%.36s %s", boot, namespace)
})

var thisHost = sync.OnceValue(func() string {
	name, _ := os.Hostname()
	return cmp.Or(name, "localhost")
})

// A job's id is the millisecond of its start in base 36. Ids therefore sort by age, and none looks like a process id.
func idAt(start time.Time) string { return strconv.FormatInt(start.UnixMilli(), 36) }

func isID(name string) bool {
	return len(name) == 8 && strings.Trim(name, "0123456789abcdefghijklmnopqrstuvwxyz") == ""
}

// A Store is the directory that holds all of a user's records.
type Store struct{ Dir string }

// Locate returns this user's Store. Its directory need not exist yet.
func Locate() (Store, error) {
	state := os.Getenv("XDG_STATE_HOME")
	if !filepath.IsAbs(state) { // the XDG specification says to ignore a relative path
		home := os.Getenv("HOME")
		info, err := os.Stat(home)
		if err != nil {
			return Store{}, fmt.Errorf("HOME does not name a directory: %w", err)
		}
		if os.Geteuid() == 0 && !isOwn(info) { // as after sudo, where root's files would lock the owner out
			return Store{}, fmt.Errorf("HOME is %s, which belongs to another user", home)
		}
		state = filepath.Join(home, ".local", "state")
	}
	s := Store{Dir: filepath.Join(state, "gorun", "jobs")}
	if info, err := os.Stat(s.Dir); err == nil && !isOwn(info) {
		return Store{}, fmt.Errorf("%s belongs to another user", s.Dir)
	}
	return s, nil
}

func isOwn(info os.FileInfo) bool { return int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid() }

// Reserve makes the empty directory of a new record, and returns the job's id.
func (s Store) Reserve() (id string, err error) {
	if err := os.MkdirAll(s.Dir, 0o700); err != nil {
		return "", err
	}
	for start := time.Now(); ; start = start.Add(time.Millisecond) {
		id = idAt(start)
		err := os.Mkdir(s.Path(id), 0o700)
		if !errors.Is(err, os.ErrExist) {
			return id, err
		}
	}
}

// Path returns the directory of a job's record.
func (s Store) Path(id string) string { return filepath.Join(s.Dir, id) }
