package text

import (
	"strings"
	"testing"
)

func TestFormats(t *testing.T) {
	var even []int
	for n := range 256 {
		even = append(even, 2*n)
	}
	for _, c := range []struct{ got, want string }{
		{Plural(0, "rank"), "0 ranks"},
		{Align("a\tb\t\nlong\tc\t\n"), "a     b\nlong  c\n"},
		{Shorten("äbcde", 4), "äbc…"},
		{Shorten("äbcd", 4), "äbcd"},
		{Masked("a\x1b[0m b"), "a?[0m b"},
		{Hosts(strings.Fields("a b c d n1 n2")), "a,b,c,d,n[1-2]"},
		{Plural(1, "rank"), "1 rank"},
		{strings.Join(Ranges([]int{7, 0, 1, 2, 1}), " "), "7 0-2 1"},
		{Set(nil), ""},
		{Set([]int{7, 2, 0, 1, 2}), "0-2,7"},
		{ShortSet([]int{1, 3}), "1,3"},
		{ShortSet(even), "0,2,4,6,8,10,12,14,... (256 in all)"},
		{Numbered("GPU", []int{3}), "GPU 3"},
		{Numbered("rank", []int{8, 0, 1}), "ranks 0-1,8"},
		{List([]string{"a", "b"}), "a, b"},
		{List(strings.Split("abcdefghij", "")), "a, b, c, d, e, f, g, h and 2 more"},
		{Size(0), "0 B"},
		{Size(1023), "1023 B"},
		{Size(1280 << 10), "1.25 MiB"},
		{Size(int64(80) << 30), "80 GiB"},
		{Size(uint64(2048) << 40), "2048 TiB"},
	} {
		if c.got != c.want {
			t.Errorf("got %q, want %q", c.got, c.want)
		}
	}
}
