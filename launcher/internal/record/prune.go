package record

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// pruneInterval is how often a launch looks for records to remove. The time of stampFile says when one last did.
const (
	pruneInterval = time.Hour
	stampFile     = "pruned"
)

// A retention says which records of jobs that are over are kept.
type retention struct {
	maxAge     time.Duration
	maxBytes   int64
	maxRecords int
	// A detached job's record holds the only copy of its output, so it is kept for this long whatever its size.
	outputAge time.Duration
}

var defaultRetention = retention{maxAge: 30 * 24 * time.Hour, maxBytes: 1 << 30, maxRecords: 10_000, outputAge: 7 * 24 * time.Hour}

func (s Store) pruneIfDue() {
	stamp := filepath.Join(s.Dir, stampFile)
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()).Abs() < pruneInterval {
		return
	}
	if err := os.WriteFile(stamp, nil, 0o600); err == nil {
		s.prune(defaultRetention)
	}
}

// prune keeps the newest records that fit. It leaves those of live jobs alone, and those that it cannot judge.
func (s Store) prune(keep retention) {
	ids, _ := s.ids()
	for _, id := range slices.Backward(ids) {
		job, err := s.Read(id)
		if errors.Is(err, errNewer) || err == nil && job.IsLive() {
			continue
		}
		size, changed := measure(s.Path(id))
		switch {
		case changed.IsZero():
		case time.Since(changed) > keep.maxAge:
			_ = os.RemoveAll(s.Path(id))
		case err != nil: // the job may be alive, in which case its heartbeat keeps the record young
		case job.Detached && time.Since(changed) < keep.outputAge:
		case size > keep.maxBytes || keep.maxRecords == 0:
			_ = os.RemoveAll(s.Path(id))
		default:
			keep.maxBytes -= size
			keep.maxRecords--
		}
	}
}

// measure returns the size of a record's files, and when it was last changed. The time is zero if it cannot be read.
func measure(dir string) (size int64, changed time.Time) {
	entries, err := os.ReadDir(dir)
	info, statErr := os.Stat(dir)
	if err != nil || statErr != nil {
		return 0, time.Time{}
	}
	changed = info.ModTime()
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			return 0, time.Time{}
		}
		size += info.Size()
		if info.ModTime().After(changed) {
			changed = info.ModTime()
		}
	}
	return size, changed
}
