package output

import (
	"bytes"
	"container/list"
	"fmt"
	"math/big"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/internal/text"
)

const (
	// foldDelay is how long a line waits for other ranks to print it too. It leaves room for a late timer within a second.
	foldDelay = 800 * time.Millisecond
	// foldMemory is how long a line that was shown counts as known, for ranks that come late.
	foldMemory = 30 * time.Second
	// foldBudget bounds the bytes of the lines that wait, of those that are known, and of the history.
	foldBudget = 4 << 20
	// lineOverhead is roughly what the bookkeeping for a line takes.
	lineOverhead = 256
	// shortestSummary is the fewest known lines in a row that one line stands for.
	shortestSummary = 3
)

type lineKey struct {
	text   string
	stderr bool
}

// A foldedLine is one printing of a text by any number of ranks.
type foldedLine struct {
	lineKey
	ranks  big.Int // a bit for each
	shared bool    // more than one rank has printed it
	known  bool    // it has been shown already, for other ranks
	at     time.Time
	order  int
	place  *list.Element // nil once it is shown
}

func (l *foldedLine) has(rank int) bool { return l.ranks.Bit(rank) == 1 }

func (l *foldedLine) size() int { return lineOverhead + len(l.text) + 8*len(l.ranks.Bits()) }

// A folder holds whole lines for a moment, and shows those that several ranks print once. It reads no clock.
type folder struct {
	show func(ranks string, line lineKey, at time.Time)
	tag  func(ranks []int) string

	waiting     list.List                 // of *foldedLine, in the order to show
	byText      map[lineKey][]*foldedLine // in order of arrival, so that those which a rank has printed come first
	own         map[int][]*foldedLine     // by rank: what it has printed since it last agreed with another
	waitingSize int
	count       int

	known     map[lineKey]*foldedLine
	knownSize int
	history   history
}

func newFolder(show func(ranks string, line lineKey, at time.Time)) *folder {
	return &folder{
		show: show, tag: text.ShortSet,
		byText: map[lineKey][]*foldedLine{}, own: map[int][]*foldedLine{}, known: map[lineKey]*foldedLine{},
	}
}

func (f *folder) add(from source, text []byte, now time.Time) {
	text = bytes.TrimPrefix(text, []byte("[rank"+strconv.Itoa(from.rank)+"]: ")) // PyTorch's own tag; ours replaces it
	key := lineKey{text: string(text), stderr: from.stderr}
	alike := f.byText[key]
	var line *foldedLine
	if i := sort.Search(len(alike), func(i int) bool { return !alike[i].has(from.rank) }); i < len(alike) {
		line = alike[i]
		line.shared = true
		f.waitingSize -= line.size()
		f.keepOrder(from.rank, line)
	} else {
		f.count++
		line = &foldedLine{lineKey: key, known: true, at: now, order: f.count}
		line.place = f.waiting.PushBack(line)
		f.byText[key], f.own[from.rank] = append(alike, line), append(f.own[from.rank], line)
	}
	shown := f.known[key]
	line.known = line.known && shown != nil && !shown.has(from.rank) && now.Sub(shown.at) < foldMemory
	line.ranks.SetBit(&line.ranks, from.rank, 1)
	f.waitingSize += line.size()
	if f.waitingSize > foldBudget {
		f.release(now)
	}
}

// keepOrder moves a rank's own lines before the common one that it printed after them.
func (f *folder) keepOrder(rank int, common *foldedLine) {
	for _, line := range f.own[rank] {
		if line.place != nil && !line.shared && line.order > common.order {
			f.waiting.MoveBefore(line.place, common.place)
			line.order, line.at = common.order, common.at
		}
	}
	delete(f.own, rank)
}

// oldest returns when the line that has waited longest came.
func (f *folder) oldest() (_ time.Time, ok bool) {
	if first := f.waiting.Front(); first != nil {
		return first.Value.(*foldedLine).at, true
	}
	return time.Time{}, false
}

// release shows the lines that had come by the given time. Known lines that follow them go too, to make one summary.
func (f *folder) release(until time.Time) {
	var known []*foldedLine
	for f.waiting.Len() > 0 {
		line := f.waiting.Front().Value.(*foldedLine)
		if line.at.After(until) && (!line.known || known == nil) {
			break
		}
		if !line.known || known != nil && known[0].stderr != line.stderr {
			f.summarise(known)
			known = nil
		}
		if line.known {
			known = append(known, line)
		} else {
			f.showInFull(line)
		}
		f.retire(line)
	}
	f.summarise(known)
	for rank, lines := range f.own {
		f.own[rank] = slices.DeleteFunc(lines, func(l *foldedLine) bool { return l.place == nil })
	}
}

// retire takes a line off the waiting list, and remembers that it has been shown.
func (f *folder) retire(line *foldedLine) {
	f.waiting.Remove(line.place)
	line.place = nil
	f.waitingSize -= line.size()
	alike := f.byText[line.lineKey]
	i := slices.Index(alike, line)
	copy(alike[1:], alike[:i]) // it is nearly always the first
	f.byText[line.lineKey] = alike[1:]
	if len(alike) == 1 {
		delete(f.byText, line.lineKey)
	}

	if f.knownSize > foldBudget {
		clear(f.known)
		f.knownSize = 0
	}
	seen := &foldedLine{at: line.at}
	seen.ranks.Set(&line.ranks)
	if earlier := f.known[line.lineKey]; earlier != nil && line.known {
		seen.ranks.Or(&seen.ranks, &earlier.ranks)
	}
	f.known[line.lineKey] = seen
	f.knownSize += seen.size() + len(line.text)
}

// summarise shows a run of lines that other ranks have shown already. One line stands for several only where the same ranks
// printed them all, and they appear above in the same order with nothing between.
func (f *folder) summarise(known []*foldedLine) {
	var parts [][]*foldedLine // the last first
	for len(known) > 0 {
		start := len(known) - max(f.history.repeats(known), 1)
		parts, known = append(parts, known[start:]), known[:start]
	}
	for _, part := range slices.Backward(parts) {
		// Showing the earlier parts may have changed which lines are the nearest above.
		if len(part) < shortestSummary || f.history.repeats(part) < len(part) {
			for _, line := range part {
				f.showInFull(line)
			}
			continue
		}
		last := part[len(part)-1]
		text := fmt.Sprintf("(%d lines as above, down to) %s", len(part), last.text)
		f.show(f.tag(ranksIn(&last.ranks)), lineKey{text: text, stderr: last.stderr}, part[0].at)
		f.history.addGap()
	}
}

func (f *folder) showInFull(line *foldedLine) {
	f.show(f.tag(ranksIn(&line.ranks)), line.lineKey, line.at)
	f.history.add(line.lineKey)
}

// A history holds the latest lines that were shown, in order. The zero lineKey stands for other output between them.
type history struct {
	lines  []lineKey
	latest map[lineKey]int // the last place of each in lines
	size   int
}

func (h *history) add(line lineKey) {
	if h.latest == nil || h.size > foldBudget {
		*h = history{latest: map[lineKey]int{}}
	}
	h.latest[line] = len(h.lines)
	h.lines = append(h.lines, line)
	h.size += lineOverhead + len(line.text)
}

// addGap notes that something other than a whole folded line was shown.
func (h *history) addGap() {
	if len(h.lines) > 0 && h.lines[len(h.lines)-1] != (lineKey{}) {
		h.add(lineKey{})
	}
}

// repeats returns how many lines at the end of run have the same ranks, and repeat those that lead down to
// the latest showing of its last line.
func (h *history) repeats(run []*foldedLine) (count int) {
	last := run[len(run)-1]
	end, shown := h.latest[last.lineKey]
	for shown && count < min(len(run), end+1) {
		line := run[len(run)-1-count]
		if line.lineKey != h.lines[end-count] || line.ranks.Cmp(&last.ranks) != 0 {
			break
		}
		count++
	}
	return count
}

func ranksIn(bits *big.Int) []int {
	var ranks []int
	for rank := int(bits.TrailingZeroBits()); rank < bits.BitLen(); rank++ {
		if bits.Bit(rank) == 1 {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
