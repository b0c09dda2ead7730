// Package bench holds what gorun-bench shares with the program that compares it with MPI.
package bench

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// Compared names the seven operations that gorun-bench times by default, and that are compared with MPI in every setting.
var Compared = []string{"pingpong", "barrier", "bcast", "reduce", "allreduce", "allgather", "alltoall"}

// A Report is gorun-bench's JSON. Later releases may add fields.
type Report struct {
	Ranks     int      `json:"ranks"`
	Buffers   string   `json:"buffers"`
	Algorithm string   `json:"algorithm,omitempty"`
	Results   []Result `json:"results"`
}

// A Result is one operation at one size. Bandwidths are in 10⁹ bytes a second.
type Result struct {
	Op           string  `json:"op"`
	Bytes        Size    `json:"bytes"`
	Microseconds float64 `json:"time_us"`
	Bandwidth    float64 `json:"algbw_gbs"`
	BusBandwidth float64 `json:"busbw_gbs"`
	Wrong        int     `json:"wrong"` // elements, over all ranks

	// On a GPU, the same call without IPC, and a copy of one block within each rank's device.
	StagedMicroseconds float64 `json:"staged_us,omitempty"`
	CopyMicroseconds   float64 `json:"copy_us,omitempty"`
	// Where NCCL works, the same call by each back end.
	NativeMicroseconds float64 `json:"native_us,omitempty"`
	NCCLMicroseconds   float64 `json:"nccl_us,omitempty"`
}

// A Size is a number of bytes.
type Size int

// MaxSize bounds the sizes that can be asked for.
const MaxSize Size = 16 << 30

var units = []string{"B", "KiB", "MiB", "GiB"}

func (s Size) String() string {
	unit := 0
	if s > 0 {
		unit = min(bits.TrailingZeros(uint(s))/10, len(units)-1)
	}
	return fmt.Sprintf("%d %s", s>>(10*unit), units[unit])
}

// parseSize reads a size such as 8, 64K or 16MiB, which must hold a whole number of float32s.
func parseSize(text string) (Size, error) {
	digits := strings.TrimRight(strings.ToUpper(strings.TrimSpace(text)), "IB")
	shift := 0
	for i, unit := range []string{"K", "M", "G"} {
		if number, ok := strings.CutSuffix(digits, unit); ok {
			digits, shift = number, 10*(i+1)
			break
		}
	}
	n, err := strconv.Atoi(strings.TrimSpace(digits))
	switch {
	case err != nil || n < 0:
		return 0, fmt.Errorf("%q is not a size such as 8, 64K or 16M", text)
	case Size(n) > MaxSize>>shift:
		return 0, fmt.Errorf("the size %s is past the limit of %v", text, MaxSize)
	case n<<shift%4 != 0:
		return 0, fmt.Errorf("the size %s is not a multiple of 4, the bytes in a float32", text)
	}
	return Size(n << shift), nil
}

// ParseSizes reads a list of sizes and ranges, such as "8,1K-1M". A range grows by factor and includes both its ends.
func ParseSizes(list string, factor int) ([]Size, error) {
	if factor < 2 || factor > 1024 {
		return nil, fmt.Errorf("the factor is %d, but must be from 2 to 1024", factor)
	}
	var sizes []Size
	for item := range strings.SplitSeq(list, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		low, err := parseSize(from)
		if err != nil {
			return nil, err
		}
		high, err := parseSize(to)
		if err != nil {
			return nil, err
		}
		if high < low {
			return nil, fmt.Errorf("the range %s runs backwards", item)
		}
		for size := low; size < high; size = max(size*Size(factor), 4) {
			sizes = append(sizes, size)
		}
		sizes = append(sizes, high)
	}
	return sizes, nil
}

// Rewrite fills dst from src, and leaves it in the cache as computing it would, or C's memcpy. A copy of a MiB or more in
// one call of the built-in would bypass the cache.
func Rewrite[T byte | float32](dst, src []T) {
	const run = 128 << 10
	for at := 0; at < len(dst); at += run {
		copy(dst[at:min(at+run, len(dst))], src[at:])
	}
}

// Median returns the middle of some values, or the mean of the two there.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
