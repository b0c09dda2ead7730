package output

import (
	"bytes"
	"slices"
	"strings"
	"testing"
)

func TestReplayRecoversLinesHoweverTheFileGrows(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 3*batchSize) + "\n"
	many := strings.Repeat("0123456789\n", batchSize/4)
	var transcript []byte
	for _, p := range []struct {
		rank int
		text string
	}{{0, "a\nb\n"}, {1, long}, {0, many}, {1, "c\n"}} {
		transcript = appendTranscript(transcript, piece{source: source{rank: p.rank}, data: []byte(p.text)}, false)
	}
	for _, step := range []int{len(transcript), batchSize + 1, 1000} {
		var file, shown bytes.Buffer
		mux := New(Options{Stdout: &shown, Stderr: &shown})
		replay := NewReplay(&file, mux)
		for part := range slices.Chunk(transcript, step) {
			file.Write(part)
			if err := replay.CatchUp(); err != nil {
				t.Fatal(err)
			}
		}
		<-mux.Close(false)
		if want := "a\nb\n" + long + many + "c\n"; shown.String() != want {
			t.Errorf("in steps of %d bytes, %d bytes were shown, which are not the %d that were written", step, shown.Len(), len(want))
		}
	}
}

func TestReplayJoinsALineThatOtherOutputInterrupted(t *testing.T) {
	t.Parallel()
	between := strings.Repeat("[1] b\n", batchSize) // more than the reader's buffer holds
	var shown bytes.Buffer
	mux := New(Options{Stdout: &shown, Stderr: &shown})
	if err := NewReplay(strings.NewReader("[0+] start\n"+between+"[0] end\n"), mux).CatchUp(); err != nil {
		t.Fatal(err)
	}
	<-mux.Close(false)
	if rest := strings.ReplaceAll(shown.String(), "b\n", ""); rest != "startend\n" {
		t.Errorf("rank 0's line was shown as %.40q", rest)
	}
}
