package output

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestCanvasMakesCleanLines(t *testing.T) {
	const up = "\x1b[A"
	for name, test := range map[string]struct{ written, want string }{
		"lines":           {"a\n\n  \nb\r\nc", "a\n\n  \nb\r\nc"},
		"a bar":           {"\r1%\r50% long\r100%    \nnext\n", "100%\nnext\n"},
		"a counter":       {"1\r2\r3\r", "3\n"},
		"an open bar":     {"\r1%\r2%", "2%\n"},
		"a wiped bar":     {"\r1%\r  \r", ""},
		"tqdm.write":      {"\r1%\r  \rnote\n\r1%\r2%\n", "note\n2%\n"},
		"a position":      {"\n\n\r1%" + up + up + "\n\n\r2%" + up + up + "\r3%\n", "3%\n"},
		"write, position": {"\n\r1%" + up + "\n\r  \r" + up + "note\n\n\r2%" + up + "\r3%\nend\n", "note\n3%\nend\n"},
		"a second bar":    {"\n\r1%" + up + "\r2%\n\n\r0%" + up + "note\n", "2%\nnote\n0%\n"},
		"nested bars":     {"\rout 1\n\rin 1" + up + "\n\rin 2" + up + "\n\r    " + up + "\rout 2\n", "out 2\n"},
		"a redrawn block": {"a1\nb1\r\x1b[2K\x1b[1A\x1b[2Ka2\nb2\r\x1b[2K\x1b[1A\x1b[2Ka3\nb3\n", "a1\na3\nb3\n"},
		"backspaces":      {"añ\b \bb\n", "ab\n"},
		"colours":         {"\x1b[?25l\x1b[31mred\x1b(B\x1b[m \x1b]8;;url\x1b\\link\n", "red link\n"},
		"binary data":     {"\x00\r\x1b[A\b", "\x00\r\x1b[A\b"},
	} {
		for _, size := range []int{1, len(test.written)} {
			c := canvas{plain: true, rows: []row{{}}}
			for data := range slices.Chunk([]byte(test.written), size) {
				c.write(data, time.Time{})
			}
			c.finishAll()
			if got := string(c.take()); got != test.want {
				t.Errorf("%s, in writes of %d: got %q, want %q", name, size, got, test.want)
			}
		}
	}
}

func TestAFileGetsARunningBarFromTimeToTime(t *testing.T) {
	got := ""
	e := editor{forFile: true, emit: func(p piece) { got += string(p.data) }}
	e.write(piece{data: []byte("\r1%\r2%")})
	e.passOnDue(time.Now())
	e.write(piece{data: []byte("\r3%")})
	if waiting := e.passOnDue(time.Now().Add(barInterval)); waiting || got != "3%\n" {
		t.Errorf("got %q, and more waits: %v", got, waiting)
	}
}

func TestCanvasIsBounded(t *testing.T) {
	c, long := canvas{rows: []row{{}}}, strings.Repeat("x", 500)
	for _, text := range []string{"\n", "\rbar\n", "\x1b[999A", "\x1b[999B", "\x1b]" + long, long} {
		c.write(bytes.Repeat([]byte(text), 300), time.Time{})
		if len(c.rows) > maxRows+1 || len(c.rows[c.cursor].text) > maxRowSize || len(c.partial) > maxEscape {
			t.Errorf("after many of %.10q it holds %d rows, %d bytes and %d more", text, len(c.rows), len(c.rows[c.cursor].text), len(c.partial))
		}
	}
}
