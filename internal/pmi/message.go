// Package pmi reads the wire format of PMI-1, by which MPICH and its relatives talk to a launcher.
// A message is one line of key=value words, and every request but abort has one reply.
package pmi

import (
	"bufio"
	"io"
	"strings"
)

// MaxLine bounds a message, in bytes. MPICH's own are under 1,024.
const MaxLine = 16 << 10

// A Message maps the keys of one line to their values. The key "cmd" says what it is.
type Message map[string]string

// Parse reads one line. Words with no key are skipped, as some launchers put spaces in their msg.
func Parse(line string) Message {
	message := Message{}
	for word := range strings.SplitSeq(line, " ") {
		if key, value, ok := strings.Cut(word, "="); ok && key != "" {
			message[key] = value
		}
	}
	return message
}

// Lines splits a connection into messages, and fails with bufio.ErrTooLong beyond MaxLine.
func Lines(r io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(make([]byte, 128), MaxLine) // small at first: most connections are never used
	return lines
}
