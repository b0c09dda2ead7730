package bench

import (
	"fmt"
	"strings"
	"testing"
)

func TestParseSizes(t *testing.T) {
	for list, want := range map[string]string{
		"8, 1k,64KiB,16 MB,1G": "[8 B 1 KiB 64 KiB 16 MiB 1 GiB]",
		"8-1K":                 "[8 B 64 B 512 B 1 KiB]",
		"0-32,1028":            "[0 B 4 B 32 B 1028 B]",
		"":                     "is not a size",
		"-8":                   "is not a size",
		"1.5M":                 "is not a size",
		"6":                    "not a multiple of 4",
		"1M-8":                 "runs backwards",
		"99999999999G":         "past the limit of 16 GiB",
	} {
		sizes, err := ParseSizes(list, 8)
		got := fmt.Sprint(sizes)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %s, want %s", list, got, want)
		}
	}
}

func FuzzParseSizes(f *testing.F) {
	f.Add("8,1K-16G", 2)
	f.Fuzz(func(t *testing.T, list string, factor int) {
		sizes, _ := ParseSizes(list, factor)
		for _, size := range sizes {
			if again, err := parseSize(size.String()); again != size || err != nil {
				t.Errorf("%d prints as %q, which reads as %d, %v", int(size), size, again, err)
			}
		}
	})
}

func TestMedian(t *testing.T) {
	if odd, even := Median([]float64{9, 1, 2}), Median([]float64{9, 1, 4, 2}); odd != 2 || even != 3 {
		t.Errorf("got %v and %v, want 2 and 3", odd, even)
	}
}
