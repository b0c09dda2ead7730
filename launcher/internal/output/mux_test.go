package output

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestLinesFromDifferentSourcesNeverJoin(t *testing.T) {
	for tag, want := range map[bool]string{
		false: "one\ntwo three\nerror\nfour\ngorun: note\nfive",
		true:  "[0] one\n[0] two three\n[0] error\n[1] four\ngorun: note\n[1] five\n",
	} {
		var text strings.Builder
		m := New(Options{Stdout: &text, Stderr: &text, Tag: tag})
		m.Write(0, false, []byte("one\ntwo"), nil)
		m.Write(0, false, []byte(" three"), nil)
		m.Write(0, true, []byte("error"), nil)
		m.Write(1, false, []byte("four"), nil)
		m.Notef("note")
		m.Write(1, false, []byte("five"), nil)
		<-m.Close(false)
		if text.String() != want {
			t.Errorf("got %q, want %q", text.String(), want)
		}
	}
}

func TestMoreFilesThanMayBeOpen(t *testing.T) {
	var out, err strings.Builder
	m, dir := New(Options{Stdout: &out, Stderr: &err}), t.TempDir()
	const ranks = maxOpenFiles + 44
	if err := m.CopyTo(dir, ranks); err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{"begun", " and ended\n"} {
		for rank := range ranks {
			m.Write(rank, false, []byte(text), nil)
		}
	}
	<-m.Close(false)
	for rank := range ranks {
		if got, err := os.ReadFile(fmt.Sprintf("%s/rank.%03d.log", dir, rank)); string(got) != "begun and ended\n" {
			t.Fatalf("rank %d's file holds %q (%v)", rank, got, err)
		}
	}
}
