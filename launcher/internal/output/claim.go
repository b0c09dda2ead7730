package output

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
)

// lockFile is locked by the job that writes its logs to the same directory.
const lockFile = ".gorun.lock"

// verdictRoom is the size of the lock file while the job runs. Emptying it makes room for the verdict on a full disk.
const verdictRoom = 16 << 10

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
