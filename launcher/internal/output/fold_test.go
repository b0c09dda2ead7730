package output

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gorun-hpc/gorun/launcher/option"
)

// A foldRig is a folder with a clock of its own.
type foldRig struct {
	*folder
	now   time.Time
	lines []string
}

func newFoldRig(t *testing.T) *foldRig {
	r := &foldRig{now: time.Unix(1e9, 0)}
	r.folder = newFolder(func(ranks string, line lineKey, at time.Time) {
		if waited := r.now.Sub(at); waited > time.Second {
			t.Errorf("%q waited for %v", line.text, waited)
		}
		r.lines = append(r.lines, "["+ranks+"] "+line.text)
	})
	return r
}

func (r *foldRig) print(rank int, text string) {
	for line := range strings.Lines(text) {
		r.add(source{rank: rank}, []byte(line), r.now)
	}
}

func (r *foldRig) pass(d time.Duration) {
	end := r.now.Add(d)
	for at, ok := r.oldest(); ok && !at.Add(foldDelay).After(end); at, ok = r.oldest() {
		r.now = at.Add(foldDelay)
		r.release(at)
	}
	r.now = end
}

func TestFoldKeepsEachRanksOrder(t *testing.T) {
	r := newFoldRig(t)
	for rank := range 3 {
		r.print(rank, fmt.Sprintf("[rank%d]: start\nloss %[1]d\nagain\nagain\n", rank))
	}
	r.pass(time.Second)
	r.print(1, "again\n")
	r.pass(time.Second)
	want := "[0-2] start\n[0] loss 0\n[1] loss 1\n[2] loss 2\n[0-2] again\n[0-2] again\n[1] again\n"
	if got := strings.Join(r.lines, ""); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestFoldOfATracebackFromLateRanks(t *testing.T) {
	var traceback string
	for i := range 15 {
		traceback += fmt.Sprintf("  File \"train.py\", line %d\n    ^^^^\n", i)
	}
	for _, spread := range []time.Duration{0, time.Second, 10 * time.Second} {
		r := newFoldRig(t)
		for rank := range 512 {
			r.print(rank, traceback)
			r.pass(spread / 512)
		}
		r.pass(time.Second)
		if len(r.lines) < 30 || len(r.lines) >= 60 || !strings.Contains(r.lines[len(r.lines)-1], "511] ") {
			t.Errorf("over %v, got %d lines:\n%s", spread, len(r.lines), strings.Join(r.lines, ""))
		}
	}
}

func TestFoldCutsALongListOfRanks(t *testing.T) {
	r := newFoldRig(t)
	for rank := range 256 {
		r.print(2*rank, "even\n")
	}
	r.pass(time.Second)
	if got := strings.Join(r.lines, ""); got != "[0,2,4,6,8,10,12,14,... (256 in all)] even\n" {
		t.Errorf("got %q", got)
	}
}

func TestFoldLosesNoLineAndIsBounded(t *testing.T) {
	r, random, printed := newFoldRig(t), rand.New(rand.NewPCG(1, 2)), map[string]bool{}
	for i := range 40_000 {
		text := fmt.Sprintf("%0300d\n", random.IntN(1+i%2*100_000+i%50))
		printed[text] = true
		r.print(random.IntN(64), text)
		if i > 30_000 {
			r.pass(time.Duration(random.IntN(5)) * time.Millisecond)
		}
		if r.waitingSize > foldBudget || r.knownSize > foldBudget+1000 {
			t.Fatalf("%d bytes wait, and %d are known", r.waitingSize, r.knownSize)
		}
	}
	r.pass(time.Second)
	for _, line := range r.lines {
		_, text, _ := strings.Cut(line, "] ")
		delete(printed, text)
	}
	if len(printed) > 0 || r.waitingSize != 0 || len(r.byText) > 0 {
		t.Errorf("%d lines were lost, and %d bytes still wait", len(printed), r.waitingSize)
	}
}

func TestLogsGetWhatIsFoldedOrHidden(t *testing.T) {
	var text strings.Builder
	dir, released := t.TempDir(), 0
	m := logged(t, dir, 3, Options{Stdout: &text, Stderr: &text, Output: option.Output{FoldOutput: true, OutputRanks: []int{0, 2}}})
	for rank := range 3 {
		m.Write(rank, false, []byte("same\n"), func() { released++ })
	}
	m.Write(0, false, []byte("name? "), nil)
	m.Write(0, false, []byte("same\nlast\n"), nil)
	<-m.Close(false)
	if got := text.String(); strings.Contains(got, "1") || !strings.HasSuffix(got, "2] same\n[0] name? same\n[0] last\n") || released != 3 {
		t.Errorf("%d pieces were released, and got %q", released, got)
	}
	if log, _ := os.ReadFile(filepath.Join(dir, "rank.1.log")); string(log) != "same\n" {
		t.Errorf("the hidden rank's log has %q", log)
	}
}

func TestFoldGivesNoRankAnothersLine(t *testing.T) {
	r := newFoldRig(t)
	for _, first := range []int{0, 2} {
		r.print(first, "start\nloading\nchecking\nNaN\nend\n")
		r.print(first+1, "start\nloading\nchecking\nfine\nend\n")
		r.pass(time.Second)
	}
	want := "[0-1] start\n[0-1] loading\n[0-1] checking\n[0] NaN\n[1] fine\n[0-1] end\n" +
		"[2-3] (3 lines as above, down to) checking\n[2] NaN\n[3] fine\n[2-3] end\n"
	if got := strings.Join(r.lines, ""); got != want {
		t.Errorf("got:\n%s", got)
	}
}

// unfold reads folded lines as a user would, and returns how often each rank is said to have printed each text.
func unfold(t *testing.T, lines []string) map[string]int {
	printed := map[string]int{}
	var above []string
	for _, line := range lines {
		ranks, text, _ := strings.Cut(line[1:], "] ")
		texts := []string{text}
		var count int
		if _, err := fmt.Sscanf(text, "(%d lines as above", &count); err == nil {
			_, last, _ := strings.Cut(text, ") ")
			end := len(above)
			for end > 0 && above[end-1] != last {
				end--
			}
			if end < count {
				t.Fatalf("%q refers to lines that are not there", line)
			}
			texts = above[end-count : end]
		}
		for span := range strings.SplitSeq(ranks, ",") {
			for rank := span[0]; rank <= span[len(span)-1]; rank++ {
				for _, text := range texts {
					printed[string(rank)+" "+text]++
				}
			}
		}
		above = append(above, text)
	}
	return printed
}

func TestFoldedOutputSaysExactlyWhatEachRankPrinted(t *testing.T) {
	random, summaries := rand.New(rand.NewPCG(3, 4)), 0
	for range 500 {
		r, printed := newFoldRig(t), map[string]int{}
		for rank := range 10 {
			for _, text := range []string{"a\n", "b\n", "c\n", "b\n", "d\n", "e\n", "f\n"} {
				if random.IntN(8) == 0 {
					text = fmt.Sprintln(random.IntN(2))
				}
				r.print(rank, text)
				printed[fmt.Sprint(rank, " ", text)]++
			}
			r.pass(time.Duration(random.IntN(1000)) * time.Millisecond)
		}
		r.pass(time.Second)
		shown := strings.Join(r.lines, "")
		summaries += strings.Count(shown, "as above")
		if diff := cmp.Diff(printed, unfold(t, r.lines)); diff != "" {
			t.Fatalf("%s\nin:\n%s", diff, shown)
		}
	}
	if summaries < 100 {
		t.Errorf("only %d summaries were tried", summaries)
	}
}
