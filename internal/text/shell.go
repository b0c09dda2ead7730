package text

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// ShellQuote returns a word that a POSIX shell reads as s.
func ShellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// IsPrintable reports whether a terminal would show s as it is, on one line.
func IsPrintable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !strconv.IsPrint(r) })
}

// Printable returns s if it [IsPrintable], and otherwise quotes it with escapes.
func Printable(s string) string {
	if IsPrintable(s) {
		return s
	}
	return strconv.Quote(s)
}

// Masked returns s with a question mark for each character that is not printable.
func Masked(s string) string {
	return strings.Map(func(r rune) rune {
		if !strconv.IsPrint(r) {
			return '?'
		}
		return r
	}, s)
}

// Word returns a user's text for a terminal, quoted unless it is one plain word.
func Word(s string) string {
	if s == "" || IsPrintable(s) && strings.ContainsAny(s, " \"#$&'()*;<>?[\\]`|~") {
		return ShellQuote(s)
	}
	return Printable(s)
}

// Command returns a command for a terminal, with each argument as a [Word].
func Command(args []string) string { return Join(args, " ", Word) }
