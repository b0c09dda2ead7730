package output

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var unseen = Options{Stdout: io.Discard, Stderr: io.Discard}

func logged(t *testing.T, dir string, ranks int, options Options) *Mux {
	t.Helper()
	m := New(options)
	if err := m.OpenLogs(dir); err != nil {
		t.Fatal(err)
	}
	if err := m.CreateRankLogs(t.Context(), ranks); err != nil {
		t.Fatal(err)
	}
	return m
}

func wantFile(t *testing.T, dir, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
		t.Fatalf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func TestMoreFilesThanMayBeOpen(t *testing.T) {
	const ranks = maxOpenFiles + 44
	dir := t.TempDir()
	m := logged(t, dir, ranks, unseen)
	for _, text := range []string{"begun", " and ended\n"} {
		for rank := range ranks {
			m.Write(rank, false, []byte(text), nil)
		}
	}
	<-m.Close(false)
	for rank := range ranks {
		wantFile(t, dir, fmt.Sprintf("rank.%03d.log", rank), "begun and ended\n")
	}
}

func TestEarlierJobsAreMovedAside(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "rank.notes.log"), []byte("mine"), 0o644); err != nil {
		t.Fatal(err)
	}
	for _, job := range []string{"first\n", "second\n", "third\n"} {
		m := logged(t, dir, 1, unseen)
		m.BeginAttempt(0)
		m.Write(0, false, []byte(job), nil)
		<-m.Close(false)
		if err := m.CloseLogs(job); err != nil {
			t.Fatal(err)
		}
	}
	for folder, job := range map[string]string{"previous.1": "first\n", "previous.2": "second\n", ".": "third\n"} {
		for _, name := range []string{"rank.0.log", "attempt.0/rank.0.log", verdictFile} {
			wantFile(t, filepath.Join(dir, folder), name, job)
		}
	}
	wantFile(t, dir, "rank.notes.log", "mine")
}

func TestFullDiskIsCountedAndEndsNothing(t *testing.T) {
	var stderr strings.Builder
	dir := t.TempDir()
	m := logged(t, dir, 2, Options{Stdout: io.Discard, Stderr: &stderr})
	full := filepath.Join(dir, "rank.0.log")
	if os.Remove(full) != nil || os.Symlink("/dev/full", full) != nil {
		t.Fatal("cannot replace the log")
	}
	for _, rank := range []int{0, 0, 1} {
		m.Write(rank, true, []byte("line\n"), nil)
	}
	<-m.Close(false)
	if got := stderr.String(); strings.Count(got, "line\n") != 3 || strings.Count(got, "no space left") > 1 || len(m.ReaderLeft()) > 0 {
		t.Errorf("got %q, and %d failures", got, len(m.ReaderLeft()))
	}
	loss := m.Loss()
	if loss.Serious || !strings.HasPrefix(loss.Description, "10 B of ") || !strings.Contains(loss.Description, "no space left") {
		t.Errorf("the loss is %+v", loss)
	}
	wantFile(t, dir, "rank.1.log", "line\n")
}
