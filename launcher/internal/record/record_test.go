package record

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

const day = 24 * time.Hour

// A sample is a record for a test to make.
type sample struct {
	state    State
	age      time.Duration
	host     string // by default this one
	locked   bool
	detached bool
	output   int
	content  string // replaces that of the job's file
}

func (s Store) add(t *testing.T, r sample) (id string) {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	id, err := s.Reserve()
	must(err)
	header := Header{Version: version, PID: 1, Host: thisHost(), Detached: r.detached}
	if r.host != "" {
		header.Host = r.host
	}
	if r.content == "" {
		r.content = string(line(header)) + string(line(Progress{State: r.state})) + `{"state":"torn`
	}
	then := time.Now().Add(-r.age)
	for name, content := range map[string]string{jobFile: r.content, OutputFile: strings.Repeat("x", r.output)} {
		must(os.WriteFile(filepath.Join(s.Path(id), name), []byte(content), 0o600))
		must(os.Chtimes(filepath.Join(s.Path(id), name), then, then))
	}
	must(os.Chtimes(s.Path(id), then, then))
	if r.locked {
		file, err := os.Open(filepath.Join(s.Path(id), jobFile))
		must(err)
		t.Cleanup(func() { _ = file.Close() })
		must(syscall.Flock(int(file.Fd()), syscall.LOCK_EX))
	}
	return id
}

func TestLostJobs(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	for r, want := range map[sample]State{
		{state: Running, locked: true, age: day}:                 Running,
		{state: Running}:                                         Lost,
		{state: Ended}:                                           Ended,
		{state: Waiting, host: "login2"}:                         Waiting, // its lock may not show here
		{state: Running, host: "login2", locked: true, age: day}: Running,
		{state: Running, host: "login2", age: day}:               Lost,
	} {
		job, err := s.Read(s.add(t, r))
		if err != nil || job.State != want || job.IsHere() {
			t.Errorf("%+v is read as %+v (%v)", r, job, err)
		}
	}
}

func TestPruning(t *testing.T) {
	s := Store{Dir: t.TempDir()}
	var want []string
	for _, c := range []struct {
		sample
		stays bool
	}{ // the oldest id first
		{sample{state: Running, locked: true, age: 90 * day, output: 9000}, true},
		{sample{state: Running, host: "login2", output: 9000}, true},
		{sample{content: `{"version":2}` + "\n", age: 90 * day}, true},
		{sample{content: "junk", age: day}, true},
		{sample{state: Ended, detached: true, age: 6 * day, output: 9000}, true},
		{sample{state: Ended}, false}, // beyond the count
		{sample{state: Ended}, true},
		{sample{content: "junk", age: 31 * day}, false},
		{sample{state: Running, age: 31 * day}, false},
		{sample{state: Ended, age: 31 * day}, false},
		{sample{state: Ended, detached: true, age: 8 * day, output: 3000}, false}, // beyond the size
		{sample{state: Ended, detached: true, age: 8 * day, output: 3000}, true},
	} {
		id := s.add(t, c.sample)
		if c.stays {
			want = append(want, id)
		}
	}
	s.prune(retention{maxAge: 30 * day, maxBytes: 5000, maxRecords: 2, outputAge: 7 * day})
	if got, err := s.ids(); err != nil || !slices.Equal(got, want) {
		t.Errorf("%v are left (%v), want %v", got, err, want)
	}
}

func TestALaunchPrunesOnceAnHour(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	s, _ := Locate()
	for _, wantPruned := range []bool{true, false} {
		old := s.add(t, sample{state: Ended, age: 31 * day})
		if err := Begin("", Header{}).End(nil); err != nil {
			t.Fatal(err)
		}
		if _, err := os.Stat(s.Path(old)); (err != nil) != wantPruned {
			t.Errorf("pruned: %v, want %v", err != nil, wantPruned)
		}
	}
}
