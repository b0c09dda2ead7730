package record

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/event"
)

const (
	// silenceLimit is how old a record's heartbeat must be before a reader that cannot rely on the lock calls the job lost.
	silenceLimit = 10 * heartbeatInterval
	// readers is how many records are read at once, which hides a file server's delay.
	readers = 8
	// maxJobFileSize leaves room for the states of a million restarts.
	maxJobFileSize = 256 << 20
)

// ErrNotBegun says that there is no such record, or that its launcher has yet to write the first lines.
var ErrNotBegun = errors.New("there is no such record")

var errNewer = errors.New("a newer gorun wrote it")

// Read returns a job's record.
func (s Store) Read(id string) (*Job, error) {
	job := &Job{ID: id, Dir: s.Path(id)}
	// An os.File would double the number of system calls, which shows in a listing of thousands of records.
	file, err := syscall.Open(job.Dir+"/"+jobFile, syscall.O_RDONLY|syscall.O_CLOEXEC, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, incomplete(job.Dir)
	}
	if err != nil {
		return nil, err
	}
	defer syscall.Close(file)
	if err := job.parse(file); err != nil || !job.IsLive() || job.hasLauncher(file) {
		return job, err
	}
	// The launcher may have ended in the ordinary way since the file was read.
	if err := job.parse(file); err != nil || !job.IsLive() {
		return job, err
	}
	job.State, job.Since = Lost, lastHeartbeat(file)
	return job, nil
}

// lastHeartbeat returns when a job's file was last written or touched, or the present if that is not known.
func lastHeartbeat(file int) time.Time {
	var info syscall.Stat_t
	if err := syscall.Fstat(file, &info); err != nil {
		return time.Now()
	}
	return time.Unix(info.Mtim.Unix())
}

// readWhole returns a regular file's content, in the buffer if it fits.
func readWhole(file int, buffer []byte) ([]byte, error) {
	for {
		n, err := syscall.Pread(file, buffer, 0)
		if n < len(buffer) {
			return buffer[:max(n, 0)], err
		}
		if n >= maxJobFileSize {
			return nil, syscall.EFBIG
		}
		buffer = make([]byte, 4*n)
	}
}

// buffers keeps a long listing from touching fresh memory for every file, which would cost more than reading it.
var buffers = sync.Pool{New: func() any { return new([4 << 10]byte) }}

// incomplete returns the error for a record that lacks its first lines. That is normal while it is being made or removed.
func incomplete(dir string) error {
	info, err := os.Stat(dir)
	if err != nil || time.Since(info.ModTime()) < heartbeatInterval {
		return ErrNotBegun
	}
	return errors.New("its " + jobFile + " is missing or empty")
}

// parse reads the first line, and the last whole one.
func (j *Job) parse(file int) error {
	buffer := buffers.Get().(*[4 << 10]byte)
	defer buffers.Put(buffer)
	content, err := readWhole(file, buffer[:])
	if err != nil {
		return err
	}
	if len(content) == 0 {
		return incomplete(j.Dir)
	}
	first, rest, _ := bytes.Cut(content, []byte("\n"))
	rest = rest[:max(bytes.LastIndexByte(rest, '\n'), 0)]
	last := rest[bytes.LastIndexByte(rest, '\n')+1:]
	err = cmp.Or(json.Unmarshal(first, &j.Header), json.Unmarshal(last, &j.Progress))
	switch {
	case j.Version > version:
		return fmt.Errorf("%w, in version %d of the format", errNewer, j.Version)
	case err != nil:
		return fmt.Errorf("its %s is damaged: %w", jobFile, err)
	case j.Version < 1 || j.PID < 1 || !slices.Contains([]State{Starting, Waiting, Running, Stopping, Ended}, j.State):
		return fmt.Errorf("its %s is damaged: the version, the process or the state is wrong", jobFile)
	}
	return nil
}

// hasLauncher reports whether the job's launcher may be alive. A free lock proves the opposite only on the launcher's
// own host, because a file system may keep each host's locks apart.
func (j *Job) hasLauncher(file int) bool {
	err := syscall.Flock(file, syscall.LOCK_SH|syscall.LOCK_NB)
	switch {
	case errors.Is(err, syscall.EWOULDBLOCK):
		return true
	case err == nil && j.Host == thisHost():
		return false
	case err != nil && j.IsHere():
		return syscall.Kill(j.PID, 0) == nil
	}
	return time.Since(lastHeartbeat(file)) < silenceLimit
}

// ids returns the ids of all records, the oldest first.
func (s Store) ids() ([]string, error) {
	dir, err := os.Open(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	names = slices.DeleteFunc(names, func(name string) bool { return !isID(name) })
	slices.Sort(names)
	return names, err
}

// List returns all records that can be read, the oldest first. It names the others to skipped.
func (s Store) List(skipped event.Sink) ([]*Job, error) {
	ids, err := s.ids()
	jobs, errs := make([]*Job, len(ids)), make([]error, len(ids))
	var reading sync.WaitGroup
	for first := range readers {
		reading.Go(func() {
			for i := first; i < len(ids); i += readers {
				jobs[i], errs[i] = s.Read(ids[i])
			}
		})
	}
	reading.Wait()
	var readable []*Job
	for i, job := range jobs {
		if errs[i] == nil {
			readable = append(readable, job)
		}
		s.reportSkipped(skipped, ids[i], errs[i])
	}
	return readable, err
}

func (s Store) reportSkipped(skipped event.Sink, id string, err error) {
	if err != nil && !errors.Is(err, ErrNotBegun) {
		skipped.Emit(event.RecordSkipped{Path: s.Path(id), Cause: err.Error()})
	}
}

// Find returns the job with an id, the latest with a name, or for "last" the latest of all. It returns nil if there is none.
func (s Store) Find(job string, skipped event.Sink) (*Job, error) {
	ids, err := s.ids()
	if err != nil {
		return nil, err
	}
	if slices.Contains(ids, job) {
		found, err := s.Read(job)
		if err != nil {
			return nil, fmt.Errorf("cannot read the record %s: %w", s.Path(job), err)
		}
		return found, nil
	}
	for _, id := range slices.Backward(ids) {
		found, err := s.Read(id)
		if err == nil && (job == "last" || job != "" && found.Name == job) {
			return found, nil
		}
		s.reportSkipped(skipped, id, err)
	}
	return nil, nil
}
