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

// Word returns a user's text for a terminal, quoted unless it is one plain word.
func Word(s string) string {
	if s == "" || IsPrintable(s) && strings.ContainsAny(s, " \"#$&'()*;<>?[\\]`|~") {
		return ShellQuote(s)
	}
	return Printable(s)
}

// Command returns a command for a terminal, with each argument as a [Word].
func Command(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = Word(arg)
	}
	return strings.Join(words, " ")
}
