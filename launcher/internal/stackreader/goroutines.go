package stackreader

import (
	"slices"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// Goroutines parses the text form of a Go program's goroutine profile. The goroutine that runs main comes first.
func Goroutines(profile string) []stack.Thread {
	var threads []stack.Thread
	for line := range strings.Lines(profile) {
		if count, _, opens := strings.Cut(line, " @ "); opens {
			if n, err := strconv.Atoi(count); err == nil {
				threads = append(threads, stack.Thread{Others: n - 1})
			}
		}
		fields := strings.FieldsFunc(strings.TrimSpace(line), func(r rune) bool { return r == '\t' })
		if len(fields) != 4 || fields[0] != "#" || threads == nil {
			continue
		}
		frame := stack.Frame{Language: stack.Go, File: fields[3]}
		frame.Function, _, _ = strings.Cut(fields[2], "+0x")
		if colon := strings.LastIndexByte(frame.File, ':'); colon >= 0 {
			frame.Line, _ = strconv.Atoi(frame.File[colon+1:])
			frame.File = frame.File[:colon]
		}
		last := &threads[len(threads)-1]
		last.Frames = append(last.Frames, frame)
	}
	if main := slices.IndexFunc(threads, runsMain); main > 0 {
		threads[0], threads[main] = threads[main], threads[0]
	}
	return threads
}

func runsMain(t stack.Thread) bool {
	return slices.ContainsFunc(t.Frames, func(f stack.Frame) bool { return f.Function == "main.main" })
}
