package errortext

import (
	"bytes"
	"regexp"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// LastTraceback returns the frames of the last Python traceback in a rank's standard error, the innermost first.
func LastTraceback(stderr []byte) []stack.Frame {
	start := max(bytes.LastIndex(stderr, []byte(tracebackStart)), 0)
	var frames []stack.Frame
	for _, match := range regexp.MustCompile(`  File "(.*)", line (\d+), in (\S+)`).FindAllSubmatch(stderr[start:], -1) {
		line, _ := strconv.Atoi(string(match[2]))
		frames = append(frames, stack.Frame{Language: stack.Python, Function: string(match[3]), File: string(match[1]), Line: line})
	}
	slices.Reverse(frames)
	return frames
}
