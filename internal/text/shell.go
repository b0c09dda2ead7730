package text

import "strings"

// ShellQuote returns a word that a POSIX shell reads as s.
func ShellQuote(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }
