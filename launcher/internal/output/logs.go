package output

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/internal/userfile"
	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

// The names in a log directory, besides those of ranks and attempts.
const (
	notesFile   = "gorun.log"
	verdictFile = "verdict.txt"
)

// maxOpenFiles is how many logs are kept open, where descriptors are plentiful.
const maxOpenFiles = 256

// A logDir holds one job's files of --output-dir. A write that fails is counted, and never ends the job.
type logDir struct {
	path     string
	lock     *os.File
	mostOpen int
	digits   int               // to which ranks are padded in the names of files, so that a listing is in rank order
	warn     func(cause error) // is called for the first write that fails

	mu    sync.Mutex
	lines map[string]*lineState // by the file's name below path
	open  map[string]*os.File
	gap   gap
}

// attemptLogs is where one attempt's output goes.
type attemptLogs struct {
	dir     *logDir
	folders []string // the top, and the attempt's own if it has one
}

// OpenLogs copies the launcher's notes, and later the ranks' output, to files in dir. It moves the logs of an earlier job aside.
func (m *Mux) OpenLogs(dir string) error {
	var limit syscall.Rlimit
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit)
	d := &logDir{
		mostOpen: int(min(limit.Cur/16+1, maxOpenFiles)),
		warn: func(cause error) {
			m.Emit(event.WriteFailed{Destination: "the logs in --output-dir", Cause: cause.Error()})
		},
		lines: map[string]*lineState{},
		open:  map[string]*os.File{},
	}
	aside, err := d.claim(dir)
	if err == nil {
		err = d.create(notesFile)
	}
	if err != nil {
		d.unlock()
		return err
	}
	m.stdout.discards, m.stderr.discards = discards(m.options.Stdout), discards(m.options.Stderr)
	m.logs.Store(&attemptLogs{dir: d, folders: []string{"."}})
	if d.path != dir {
		m.Emit(event.LogsRedirected{Wanted: dir, Used: d.path})
	}
	if aside != "" {
		m.Emit(event.LogsMovedAside{Dir: aside})
	}
	return nil
}

// CreateRankLogs makes an empty log for each of so many ranks. Call it before Write. Without OpenLogs it does nothing.
func (m *Mux) CreateRankLogs(ctx context.Context, ranks int) error {
	logs := m.logs.Load()
	if logs == nil {
		return nil
	}
	d := logs.dir
	d.digits = len(strconv.Itoa(ranks - 1))
	for rank := range ranks {
		if err := userfile.Do(ctx, d.path, func() error { return d.create(d.rankFile(rank)) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *logDir) create(name string) error {
	return os.WriteFile(filepath.Join(d.path, name), nil, 0o666)
}

func (d *logDir) rankFile(rank int) string { return fmt.Sprintf("rank.%0*d.log", d.digits, rank) }

// BeginAttempt copies what follows to a folder of that attempt's as well.
func (m *Mux) BeginAttempt(number int) {
	if logs := m.logs.Load(); logs != nil {
		m.logs.Store(&attemptLogs{dir: logs.dir, folders: []string{".", "attempt." + strconv.Itoa(number)}})
	}
}

// EndAttempt passes on the ranks' unfinished lines, and writes the verdict on the attempt that was begun last, without waiting for the disk.
func (m *Mux) EndAttempt(verdict string) {
	m.finishLines()
	if logs := m.logs.Load(); logs != nil && len(logs.folders) > 1 {
		m.logs.Store(&attemptLogs{dir: logs.dir, folders: logs.folders[:1]})
		m.verdicts.Go(func() {
			logs.dir.append(filepath.Join(logs.folders[1], verdictFile), launcherSource, nil, []byte(verdict))
		})
	}
}

// CloseLogs writes the verdict on the whole job, which also ends the log of notes, and leaves the directory to the next job.
func (m *Mux) CloseLogs(verdict string) error {
	logs := m.logs.Load()
	if logs == nil {
		return nil
	}
	defer logs.dir.unlock()
	logs.write(piece{source: launcherSource, data: []byte(verdict), at: time.Now()}, nil)
	logs.dir.finish()
	return logs.dir.writeVerdict(verdict)
}

func (l *attemptLogs) write(p piece, mark []byte) {
	if p.source == launcherSource {
		l.dir.append(notesFile, p.source, p.at.AppendFormat(nil, timeFormat), p.data)
		return
	}
	for _, folder := range l.folders {
		l.dir.append(filepath.Join(folder, l.dir.rankFile(p.source.rank)), p.source, mark, p.data)
	}
}

func (d *logDir) append(name string, from source, mark, data []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.lines[name] == nil {
		d.lines[name] = new(lineState)
	}
	marked, written := d.lines[name].append(nil, from, mark, data), 0
	file, err := d.file(name)
	if err == nil {
		written, err = file.Write(marked)
	}
	d.record(len(marked), written, err)
}

func (d *logDir) file(name string) (*os.File, error) {
	if file := d.open[name]; file != nil {
		return file, nil
	}
	if len(d.open) >= d.mostOpen {
		d.closeFiles()
	}
	path := filepath.Join(d.path, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err == nil {
		d.open[name] = file
	}
	return file, err
}

func (d *logDir) closeFiles() {
	for _, file := range d.open {
		d.record(0, 0, file.Close()) // NFS may report a full disk only here
	}
	clear(d.open)
}

func (d *logDir) record(size, written int, err error) {
	first := d.gap.record(size, written, err)
	if first {
		d.warn(err)
	}
}

// finish closes the open files, and returns what could not be written.
func (d *logDir) finish() gap {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closeFiles()
	return d.gap
}
