// Package textfile reads the files that users type: hostfiles, rankfiles, app files and TOML.
package textfile

import (
	"fmt"
	"io"
	"iter"
	"os"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 16 << 20

// Read returns a text that is in UTF-8, or in UTF-16 with a byte-order mark.
func Read(r io.Reader) (string, error) { return ReadUpTo(r, MaxSize) }

// ReadUpTo is like Read, for a file that may have up to limit bytes.
func ReadUpTo(r io.Reader, limit int64) (string, error) {
	var text strings.Builder
	if file, ok := r.(*os.File); ok { // so that a large text is not copied as it grows
		if info, err := file.Stat(); err == nil {
			text.Grow(int(min(info.Size(), limit)))
		}
	}
	limited := &io.LimitedReader{R: r, N: limit + 1}
	_, err := io.Copy(&text, transform.NewReader(limited, encoding.BOMOverride(encoding.UTF8.NewDecoder())))
	if limited.N == 0 {
		return "", fmt.Errorf("larger than the limit of %d MiB", limit>>20)
	}
	return text.String(), err
}

// IsBlank reports whether r is white space, or an invisible mark that is left by joining files or pasting from a web page.
func IsBlank(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Lines yields each line with its number, without its comment and the blanks around it.
// A comment starts at a #, or is a line that starts with //.
func Lines(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(lineEnds.Replace(text)) {
			number++
			line, _, _ = strings.Cut(line, "#")
			line = strings.TrimFunc(line, IsBlank)
			if strings.HasPrefix(line, "//") {
				line = ""
			}
			if !yield(number, line) {
				return
			}
		}
	}
}

// SplitOutsideBrackets cuts text at each separator that is not inside [ ], and drops empty pieces.
func SplitOutsideBrackets(text string, isSeparator func(rune) bool) []string {
	var pieces []string
	start, inside := -1, false
	for i, r := range text {
		if !inside && isSeparator(r) {
			if start >= 0 {
				pieces = append(pieces, text[start:i])
			}
			start = -1
			continue
		}
		if start < 0 {
			start = i
		}
		inside = r == '[' || inside && r != ']'
	}
	if start >= 0 {
		pieces = append(pieces, text[start:])
	}
	return pieces
}

// Items returns the items of a list with commas, such as "a,n[1,3]".
func Items(list string) []string {
	return SplitOutsideBrackets(list, func(r rune) bool { return r == ',' })
}
