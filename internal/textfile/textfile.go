// Package textfile reads the files that users type: hostfiles, rankfiles, app files and TOML.
package textfile

import (
	"fmt"
	"io"
	"iter"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxSize is the most bytes that a file may have.
const MaxSize = 16 << 20

// Read returns a text that is in UTF-8, or in UTF-16 with a byte-order mark.
func Read(r io.Reader) (string, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return "", err
	}
	if len(raw) > MaxSize {
		return "", fmt.Errorf("larger than the limit of %d MiB", MaxSize>>20)
	}
	text, _, err := transform.Bytes(encoding.BOMOverride(encoding.UTF8.NewDecoder()), raw)
	return string(text), err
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
