package sweep

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// A sweep's directory holds these.
const (
	resultsFile = "results.jsonl" // a line for each run that has ended
	startedFile = "started.jsonl" // a line for each run, written before its ranks start
	lockFile    = ".gorun-sweep-lock"
	logsFolder  = "logs"
)

const journalVersion = 1

// An entry is a line of either file.
type entry struct {
	Version int      `json:"version"`
	Run     int      `json:"run"`
	Task    key      `json:"task"`
	Flags   []string `json:"flags,omitempty"`
	Command []string `json:"command"`

	Status  *int        `json:"status,omitempty"`
	Cause   event.Cause `json:"cause,omitempty"`
	Fault   event.Fault `json:"fault,omitempty"`
	Message string      `json:"message,omitempty"`

	Log     string    `json:"log"`
	Hosts   []string  `json:"hosts,omitempty"`
	Started time.Time `json:"started,omitzero"`
	Ended   time.Time `json:"ended,omitzero"`
	runCode

	Settings map[string]string `json:"settings,omitempty"` // as in Options
	// Exported is as from hashVariables. Only the first success after each start of a sweep has it.
	Exported map[string]string `json:"exported,omitempty"`

	// These let a later sweep find out whether the run's ranks are gone. Only startedFile has them.
	Agents   []agentID     `json:"agents,omitempty"`
	Lifetime time.Duration `json:"lifetime,omitempty"` // of ranks that have lost their launcher
}

// An agentID identifies the processes that keep a run's ranks on one host.
type agentID struct {
	Host    string           `json:"host"`
	Boot    string           `json:"boot"`
	Keepers []wire.ProcessID `json:"keepers"`
}

// A history is what earlier sweeps have recorded in a directory.
type history struct {
	successes  map[key]successes
	unfinished []entry // runs that were started, and are not known to have ended
	lastRun    int
	hosts      map[string]bool   // those on which a run has ended
	codes      []runCode         // each that a run has succeeded with
	code       map[string]string // each file's version in the latest run that succeeded with it
	exported   map[string]string // of the latest run that succeeded
	damaged    []string          // the places of lines that could not be read

	codeIndexes map[string]int32 // of codes, by their text
	latestCode  int32            // the index of that of the latest success

	otherSettings map[key]string // for a task that has succeeded under other settings, the name of one that differs
}

// successes describes the runs of one task that have succeeded.
type successes struct {
	count int32
	code  int32 // of the latest, as an index of history.codes
}

// readHistory reads a directory's journal, and changes nothing.
func readHistory(options Options) (*history, error) {
	dir, started := options.Dir, map[int]entry{}
	h := &history{successes: map[key]successes{}, otherSettings: map[key]string{}, hosts: map[string]bool{}, code: map[string]string{}}
	h.codeIndexes = map[string]int32{}
	moduleVersions := map[string]map[string]string{}
	names := slices.Sorted(maps.Keys(options.Settings))
	var ended []int
	err := h.readEntries(filepath.Join(dir, resultsFile), func(e entry) {
		ended = append(ended, e.Run)
		for _, name := range e.Hosts {
			h.hosts[name] = true
		}
		if e.ModuleVersions != nil {
			moduleVersions[e.Modules] = e.ModuleVersions
		}
		if e.Status != nil && *e.Status == 0 {
			e.ModuleVersions = moduleVersions[e.Modules]
			h.successes[e.Task] = successes{count: h.successes[e.Task].count + 1, code: h.noteCode(e.runCode)}
			if e.Exported != nil {
				h.exported = e.Exported
			}
			for _, name := range names {
				if then, recorded := e.Settings[name]; recorded && then != options.Settings[name] {
					h.otherSettings[e.Task] = name
				}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(ended)
	err = h.readEntries(filepath.Join(dir, startedFile), func(e entry) {
		if _, hasEnded := slices.BinarySearch(ended, e.Run); !hasEnded {
			started[e.Run] = e // a run that restarts has a line for each attempt
		}
	})
	h.unfinished = slices.SortedFunc(maps.Values(started), func(a, b entry) int { return cmp.Compare(a.Run, b.Run) })
	return h, err
}

// noteCode takes the code of the next success, and returns its index in codes.
func (h *history) noteCode(used runCode) int32 {
	if len(h.codes) == 0 || h.codes[h.latestCode].Modules != used.Modules {
		maps.Copy(h.code, used.ModuleVersions)
	} else if maps.Equal(h.codes[h.latestCode].Scripts, used.Scripts) {
		return h.latestCode
	}
	maps.Copy(h.code, used.Scripts)
	name := fmt.Sprintf("%q %s", used.Scripts, used.Modules)
	index, known := h.codeIndexes[name]
	if !known {
		index = int32(len(h.codes))
		h.codes, h.codeIndexes[name] = append(h.codes, used), index
	}
	h.latestCode = index
	return index
}

// readEntries passes on each line of a file that may not exist. It ignores a last line that was cut short.
func (h *history) readEntries(path string, use func(entry)) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	var hasEntries, hasOtherText bool
	lines := bufio.NewReaderSize(file, 1<<16)
	for number := 1; err == nil; number++ {
		var line []byte
		line, err = lines.ReadBytes('\n')
		var e entry
		readable := json.Unmarshal(line, &e) == nil
		switch {
		case e.Version > journalVersion:
			return fmt.Errorf("%s:%d: a newer gorun wrote this; use that gorun, or another --dir", path, number)
		case readable && e.Version > 0:
			h.lastRun = max(h.lastRun, e.Run)
			hasEntries = true
			use(e)
		case len(bytes.TrimSpace(line)) > 0:
			hasOtherText = hasOtherText || !isRemnant(line)
			if err == nil {
				h.damaged = append(h.damaged, fmt.Sprintf("%s:%d", path, number))
			}
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case hasOtherText && !hasEntries:
		return fmt.Errorf("%s is not a sweep's file; use another --dir", path)
	}
	return nil
}

// isRemnant reports whether a line may be what a crash has left of an entry: its beginning, or zero bytes.
func isRemnant(line []byte) bool {
	const beginning = `{"version":`
	line = bytes.Trim(line, "\x00\n")
	return bytes.HasPrefix([]byte(beginning), line[:min(len(line), len(beginning))])
}

// remaining returns the indexes of the tasks that have not succeeded, and the code of the others. It uses up the history's
// successes. It fails if it would leave out a task because of a success under other settings, unless the options allow that.
func (h *history) remaining(options Options) ([]int32, *earlierCode, error) {
	type kind struct {
		code  int32
		flags string
	}
	left, seen := make([]int32, 0, options.Count), map[kind]bool{}
	earlier := &earlierCode{scripts: map[string]bool{}, modules: map[string]bool{}, versions: map[string][]string{}}
	for i := range options.Count {
		if len(h.successes) == 0 {
			left = append(left, int32(i))
			continue
		}
		task := options.Task(i)
		k := task.key()
		done := h.successes[k]
		if done.count == 0 {
			left = append(left, int32(i))
			continue
		}
		if name := h.otherSettings[k]; name != "" && !options.AllowOtherSettings {
			return nil, nil, fmt.Errorf("--dir %s: %v has succeeded there with a different %s; use another --dir to run it again, "+
				"or --allow-other-settings to count it as done", text.Word(options.Dir), task, name)
		}
		done.count--
		h.successes[k] = done
		if its := (kind{done.code, strings.Join(task.Flags, "\x00")}); !seen[its] {
			seen[its] = true
			earlier.add(task, h.codes[done.code])
		}
	}
	h.successes, h.otherSettings, h.codes, h.codeIndexes = nil, nil, nil, nil
	return left, earlier, nil
}

// A journal appends to a sweep's directory, which it holds until it is closed. Each line is one write, so a sweep that
// is killed loses none that it has acted on.
type journal struct {
	dir              string
	settings         map[string]string
	exported         map[string]string // until a success has recorded it
	listedModules    map[string]bool   // each Modules whose ModuleVersions have been recorded
	lock             *os.File
	results, started *os.File
	syncer           *syncer
	lastRun          int
	unfinished       map[int]bool // by run
}

func openJournal(options Options) (_ *journal, _ *history, err error) {
	dir := options.Dir
	if err := os.MkdirAll(filepath.Join(dir, logsFolder), 0o777); err != nil {
		return nil, nil, err
	}
	j := &journal{dir: dir, settings: options.Settings, unfinished: map[int]bool{}, listedModules: map[string]bool{}}
	if j.lock, err = lockDirectory(dir); err != nil {
		return nil, nil, err
	}
	h, err := readHistory(options)
	if err == nil {
		j.results, err = openLines(filepath.Join(dir, resultsFile))
	}
	if err == nil {
		j.started, err = openLines(filepath.Join(dir, startedFile))
	}
	if err != nil {
		_, _ = j.results.Close(), j.lock.Close()
		return nil, nil, err
	}
	j.lastRun = h.lastRun
	syncDirectory := sync.OnceFunc(func() { syncNames(dir) })
	j.syncer = startSyncer(func() error {
		syncDirectory()
		return errors.Join(j.results.Sync(), j.started.Sync())
	})
	for _, e := range h.unfinished {
		j.unfinished[e.Run] = true
	}
	return j, h, nil
}

// lockDirectory takes a lock that ends with this process, and that NFS passes on to its other clients.
func lockDirectory(dir string) (*os.File, error) {
	file, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	if err == nil {
		host, _ := os.Hostname()
		_ = file.Truncate(0)
		_, _ = fmt.Fprintf(file, "process %d on %s", os.Getpid(), host) // only for the message below
		return file, nil
	}
	defer file.Close()
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
		holder, _ := io.ReadAll(io.LimitReader(file, 200))
		return nil, fmt.Errorf("another sweep is using it (%q); wait for that one, or use another directory", holder)
	}
	return nil, fmt.Errorf("cannot lock it against a second sweep: %w; use a directory on another file system", err)
}

// openLines opens a file for appending, and makes it end with a whole line.
func openLines(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o666)
	if err != nil {
		return nil, err
	}
	if err := mendLastLine(file); err != nil {
		_ = file.Close()
		return nil, err
	}
	return file, nil
}

// mendLastLine removes a last line that was cut short, unless it lacks only its newline.
func mendLastLine(file *os.File) error {
	start, err := file.Seek(0, io.SeekEnd)
	var last []byte
	for found := false; err == nil && start > 0 && !found; {
		block := make([]byte, min(start, 1<<16))
		_, err = file.ReadAt(block, start-int64(len(block)))
		newline := bytes.LastIndexByte(block, '\n')
		last, found = append(block[newline+1:], last...), newline >= 0
		start -= int64(len(block) - newline - 1)
	}
	switch {
	case err != nil || len(last) == 0:
	case json.Valid(last):
		_, err = file.WriteString("\n")
	default:
		err = file.Truncate(start)
	}
	return err
}

// createLog returns a new run's entry and its log. It never takes over a file that exists.
func (j *journal) createLog(t Task) (entry, *os.File, error) {
	for {
		j.lastRun++
		name := filepath.Join(logsFolder, fmt.Sprintf("%06d.log", j.lastRun))
		file, err := os.OpenFile(j.path(name), os.O_WRONLY|os.O_CREATE|os.O_EXCL|os.O_APPEND, 0o666)
		if !errors.Is(err, fs.ErrExist) {
			return entry{Version: journalVersion, Run: j.lastRun, Task: t.key(), Flags: t.Flags, Command: t.Args, Log: name}, file, err
		}
	}
}

func (j *journal) path(name string) string { return filepath.Join(j.dir, name) }

func (j *journal) recordStart(e entry) error {
	j.unfinished[e.Run] = true
	e.runCode = runCode{}
	return j.appendLine(j.started, e)
}

// recordEnd records how a run ended. failure is nil after a success.
func (j *journal) recordEnd(e entry, failure *event.Failure) error {
	e.Agents, e.Lifetime, e.Ended, e.Settings = nil, 0, time.Now(), j.settings
	e.Status, e.Cause = new(0), event.Success
	if failure != nil {
		e.Status, e.Cause, e.Fault, e.Message = &failure.Status, failure.Cause, failure.Fault, failure.Headline()
	} else {
		e.Exported, j.exported = j.exported, nil
	}
	if j.listedModules[e.Modules] {
		e.ModuleVersions = nil
	}
	err := j.appendLine(j.results, e)
	if err == nil {
		j.listedModules[e.Modules] = true
		delete(j.unfinished, e.Run)
	}
	return err
}

// appendLine also fails if earlier lines could not be written to the disk.
func (j *journal) appendLine(file *os.File, e entry) error {
	encoder := json.NewEncoder(file)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(e)
	if err != nil {
		_ = mendLastLine(file) // the disk may have room again for the next line
	}
	return cmp.Or(err, j.syncer.request())
}

// close writes the results to the disk. It keeps the list of started runs only if a later sweep needs it.
func (j *journal) close() error {
	defer j.lock.Close()
	err := errors.Join(j.syncer.close(), j.results.Close(), j.started.Close())
	if err == nil && len(j.unfinished) == 0 {
		err = os.Remove(j.path(startedFile))
	}
	return err
}
