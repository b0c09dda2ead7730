package topology

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/internal/text"
)

// MaxCPUs is one more than the highest CPU number that is accepted.
const MaxCPUs = 1 << 14

// A CPUSet is an immutable set of hardware threads. The zero value is empty.
// As text it has the kernel's list form, such as "0-23,48-71".
type CPUSet struct {
	spans []span // ascending, with a gap between any two
}

type span struct{ first, last int32 }

// NewCPUSet returns the set of the given CPUs.
func NewCPUSet(ids ...int) CPUSet {
	spans := make([]span, len(ids))
	for i, id := range ids {
		spans[i] = span{int32(id), int32(id)}
	}
	return mergeSpans(spans)
}

func allCPUs() CPUSet { return CPUSet{[]span{{0, MaxCPUs - 1}}} }

// mergeSpans makes a set of spans in any order, which it overwrites.
func mergeSpans(spans []span) CPUSet {
	if len(spans) == 0 {
		return CPUSet{}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	merged := spans[:1]
	for _, s := range spans[1:] {
		if end := &merged[len(merged)-1]; s.first <= end.last+1 {
			end.last = max(end.last, s.last)
		} else {
			merged = append(merged, s)
		}
	}
	return CPUSet{merged}
}

// ParseCPUSet reads the kernel's list form. Items may be in any order, and have spaces around them.
func ParseCPUSet(list string) (CPUSet, error) {
	var spans []span
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, errFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 63)
		last, errLast := strconv.ParseUint(strings.TrimSpace(to), 10, 63)
		switch {
		case errFirst != nil || errLast != nil || first > last:
			return CPUSet{}, fmt.Errorf("%.40q is not a CPU number or a range such as 0-7", item)
		case last >= MaxCPUs:
			return CPUSet{}, fmt.Errorf("CPU %d is past the limit of %d", last, MaxCPUs-1)
		}
		spans = append(spans, span{int32(first), int32(last)})
	}
	return mergeSpans(spans), nil
}

// parseMask reads comma-separated 32-bit hexadecimal words, the most significant first.
// The kernel and NCCL write them bare. hwloc writes "0x" before each, and leaves zero words empty.
func parseMask(mask string) (CPUSet, error) {
	if strings.Count(mask, ",") >= MaxCPUs/32 {
		return CPUSet{}, fmt.Errorf("a CPU mask is past the limit of %d CPUs", MaxCPUs)
	}
	var spans []span
	words := strings.Split(mask, ",")
	for i, digits := range slices.Backward(words) {
		digits = strings.TrimPrefix(strings.TrimSpace(digits), "0x")
		word, err := strconv.ParseUint("0"+digits, 16, 32)
		if err != nil {
			return CPUSet{}, fmt.Errorf("%.40q is not a CPU mask", mask)
		}
		for ; word != 0; word &= word - 1 {
			id := int32(32*(len(words)-1-i) + bits.TrailingZeros64(word))
			if n := len(spans); n > 0 && spans[n-1].last == id-1 {
				spans[n-1].last = id
			} else {
				spans = append(spans, span{id, id})
			}
		}
	}
	return CPUSet{spans}, nil
}

// String returns the kernel's list form.
func (s CPUSet) String() string {
	ranges := make([]string, 0, 4) // a constant capacity keeps the usual short list off the heap
	for _, sp := range s.spans {
		ranges = append(ranges, text.Range(int(sp.first), int(sp.last)))
	}
	return strings.Join(ranges, ",")
}

// MarshalText returns the kernel's list form.
func (s CPUSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText reads the kernel's list form.
func (s *CPUSet) UnmarshalText(list []byte) (err error) {
	*s, err = ParseCPUSet(string(list))
	return err
}

// IDs returns the CPUs in ascending order.
func (s CPUSet) IDs() []int {
	ids := make([]int, 0, s.Len())
	for _, sp := range s.spans {
		for id := sp.first; id <= sp.last; id++ {
			ids = append(ids, int(id))
		}
	}
	return ids
}

// Len returns the number of CPUs.
func (s CPUSet) Len() int {
	n := 0
	for _, sp := range s.spans {
		n += int(sp.last-sp.first) + 1
	}
	return n
}

// IsEmpty reports whether the set has no CPU.
func (s CPUSet) IsEmpty() bool { return len(s.spans) == 0 }

// First returns the lowest CPU, or -1 if there is none.
func (s CPUSet) First() int {
	if s.IsEmpty() {
		return -1
	}
	return int(s.spans[0].first)
}

// Contains reports whether the CPU id is in the set.
func (s CPUSet) Contains(id int) bool {
	i, _ := slices.BinarySearchFunc(s.spans, id, func(sp span, id int) int { return cmp.Compare(int(sp.last), id) })
	return i < len(s.spans) && int(s.spans[i].first) <= id
}

// Equal reports whether two sets have the same CPUs.
func (s CPUSet) Equal(other CPUSet) bool { return slices.Equal(s.spans, other.spans) }

// Overlaps reports whether two sets share a CPU.
func (s CPUSet) Overlaps(other CPUSet) bool { return !s.Intersect(other).IsEmpty() }

// SubsetOf reports whether every CPU of s is in other.
func (s CPUSet) SubsetOf(other CPUSet) bool { return s.Intersect(other).Equal(s) }

// Union returns the CPUs that are in either set.
func (s CPUSet) Union(other CPUSet) CPUSet { return mergeSpans(slices.Concat(s.spans, other.spans)) }

// Intersect returns the CPUs that are in both sets.
func (s CPUSet) Intersect(other CPUSet) CPUSet {
	var both []span
	for a, b := s.spans, other.spans; len(a) > 0 && len(b) > 0; {
		if first, last := max(a[0].first, b[0].first), min(a[0].last, b[0].last); first <= last {
			both = append(both, span{first, last})
		}
		if a[0].last < b[0].last {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return CPUSet{both}
}

// Minus returns the CPUs of s that are not in other.
func (s CPUSet) Minus(other CPUSet) CPUSet {
	gaps := make([]span, 0, len(other.spans)+1)
	next := int32(0)
	for _, sp := range other.spans {
		gaps = append(gaps, span{next, sp.first - 1})
		next = sp.last + 1
	}
	return s.Intersect(CPUSet{append(gaps, span{next, 1<<31 - 1})})
}
