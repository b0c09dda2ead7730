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

// Load opens the file at path, and passes it to parse with the path as its name.
func Load[T any](path string, parse func(r io.Reader, name string) (T, error)) (content T, err error) {
	file, err := os.Open(path)
	if err != nil {
		return content, err
	}
	defer file.Close()
	return parse(file, path)
}

// Read returns a text that is in UTF-8, or in UTF-16 with a byte-order mark. Its errors begin with name.
func Read(r io.Reader, name string) (string, error) { return ReadUpTo(r, name, MaxSize) }

// ReadUpTo is like Read, for a file that may have up to limit bytes.
func ReadUpTo(r io.Reader, name string, limit int64) (string, error) {
	var text strings.Builder
	if file, ok := r.(*os.File); ok { // so that a large text is not copied as it grows
		if info, err := file.Stat(); err == nil {
			text.Grow(int(min(info.Size(), limit)))
		}
	}
	limited := &io.LimitedReader{R: r, N: limit + 1}
	_, err := io.Copy(&text, transform.NewReader(limited, encoding.BOMOverride(encoding.UTF8.NewDecoder())))
	switch {
	case limited.N == 0:
		return "", fmt.Errorf("%s: larger than the limit of %d MiB", name, limit>>20)
	case err != nil:
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return text.String(), nil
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
