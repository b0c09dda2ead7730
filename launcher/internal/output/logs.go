package output

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"sync/atomic"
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

// lockFile is locked by the job that writes its logs to the same directory.
const lockFile = ".gorun.lock"

// verdictRoom is the size of the lock file while the job runs. Emptying it makes room for the verdict on a full disk.
const verdictRoom = 16 << 10

// maxOpenFiles is how many logs are kept open, where descriptors are plentiful.
const maxOpenFiles = 256

// A logDir holds one job's files of --output-dir. A write that fails is counted, and never ends the job.
type logDir struct {
	path     string
	lock     *os.File
	mostOpen int
	digits   atomic.Int32      // to which ranks are padded in the names of files, so that a listing is in rank order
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
	d.digits.Store(int32(len(strconv.Itoa(ranks - 1))))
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

func (d *logDir) rankFile(rank int) string {
	return fmt.Sprintf("rank.%0*d.log", int(d.digits.Load()), rank)
}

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

// claim gives the job a directory of its own, with no logs in it: top or, while another job writes there, a new folder below it.
// aside is where an earlier job's logs have gone.
func (d *logDir) claim(top string) (aside string, err error) {
	d.path = top
	if err := os.MkdirAll(top, 0o777); err != nil {
		return "", err
	}
	if d.lockTop() {
		return d.moveAside()
	}
	for number := 1; ; number++ {
		d.path = filepath.Join(top, "concurrent."+strconv.Itoa(number))
		if err := os.Mkdir(d.path, 0o777); !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
}

// lockTop reports whether no other job is writing to the directory.
func (d *logDir) lockTop() bool {
	lock, err := os.OpenFile(filepath.Join(d.path, lockFile), os.O_RDWR|os.O_CREATE, 0o666)
	if err == nil {
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if err == nil {
			d.lock = lock
			_, _ = lock.Write(make([]byte, verdictRoom))
			return true
		}
		_ = lock.Close()
	}
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return false
	}
	// The file is another user's, or the file system has no locks. A job that has left no verdict may still be running.
	_, noNotes := os.Stat(filepath.Join(d.path, notesFile))
	_, noVerdict := os.Stat(filepath.Join(d.path, verdictFile))
	return noNotes != nil || noVerdict == nil
}

// writeVerdict leaves no file if it fails, since the start of a verdict may mislead.
func (d *logDir) writeVerdict(verdict string) error {
	if d.lock != nil {
		_ = d.lock.Truncate(0)
	}
	path := filepath.Join(d.path, verdictFile)
	err := os.WriteFile(path, []byte(verdict), 0o666)
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

func (d *logDir) unlock() {
	if d.lock != nil {
		_ = syscall.Flock(int(d.lock.Fd()), syscall.LOCK_UN) // closing is not enough while a child that is being forked has a copy
		_ = d.lock.Close()
	}
}

// moveAside puts an earlier job's logs in a new folder, and leaves the user's other files alone.
func (d *logDir) moveAside() (aside string, err error) {
	entries, err := os.ReadDir(d.path)
	if err != nil {
		return "", err
	}
	ours := regexp.MustCompile(`^(rank\.\d+\.log|attempt\.\d+)$`)
	var old []string
	latest := 0
	for _, entry := range entries {
		var number int
		if name := entry.Name(); ours.MatchString(name) || name == notesFile || name == verdictFile {
			old = append(old, name)
		} else if _, err := fmt.Sscanf(name, "previous.%d", &number); err == nil {
			latest = max(latest, number)
		}
	}
	if old == nil {
		return "", nil
	}
	aside = filepath.Join(d.path, "previous."+strconv.Itoa(latest+1))
	if err := os.Mkdir(aside, 0o777); err != nil {
		return "", err
	}
	for _, name := range old {
		if err := os.Rename(filepath.Join(d.path, name), filepath.Join(aside, name)); err != nil {
			return "", err
		}
	}
	return aside, nil
}
