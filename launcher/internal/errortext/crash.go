package errortext

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
)

const (
	// maxLineWidth is how many bytes of a line are examined.
	maxLineWidth = 400
	// recentLines is how many lines may follow an error that is not fatal before the program is assumed to have recovered.
	recentLines = 200
	// watchdogTimeout is part of the line in which PyTorch says that a collective of NCCL has timed out.
	watchdogTimeout = "Watchdog caught collective operation timeout"
	// tracebackStart ends the first line of a Python traceback.
	tracebackStart = "Traceback (most recent call last):"
)

// A crashPattern matches the first line of a crash message.
type crashPattern struct {
	prefix, contains string
	before, after    int  // how many lines before and after it are part of the message
	fatal            bool // a program cannot continue after it
	goStacks         bool // the stacks of goroutines follow it
}

// matches is called for many lines, so it rules most out by their first byte.
func (p *crashPattern) matches(line []byte) bool {
	if p.prefix != "" && (len(line) == 0 || line[0] != p.prefix[0]) {
		return false
	}
	return p.matchesInFull(line)
}

func (p *crashPattern) matchesInFull(line []byte) bool {
	return bytes.HasPrefix(line, []byte(p.prefix)) && bytes.Contains(line, []byte(p.contains))
}

var crashPatterns = []crashPattern{
	{prefix: "panic: ", fatal: true, goStacks: true},
	{prefix: "fatal error: ", fatal: true, goStacks: true},
	{prefix: "SIGSEGV: ", fatal: true, goStacks: true},
	{prefix: "SIGBUS: ", fatal: true, goStacks: true},
	{prefix: "SIGILL: ", fatal: true, goStacks: true},
	{prefix: "terminate called after throwing", after: 1, fatal: true},
	{prefix: "terminate called without"},
	{prefix: "libc++abi: terminating", fatal: true},
	{contains: ": Assertion `", fatal: true}, // glibc's and CUDA's
	{contains: ": Assertion '", fatal: true}, // libstdc++'s
	{prefix: "Assertion failed"},
	{prefix: "Fatal Python error: ", fatal: true},
	{prefix: "Fortran runtime error: ", before: 1, fatal: true},
	{prefix: "forrtl: severe", fatal: true},
	{prefix: "thread '", contains: " panicked at ", after: 1},
	{prefix: "==", contains: "==ERROR: ", fatal: true}, // the sanitizers'
	{contains: "*** An error occurred in ", after: 3},
	{contains: "Fatal error in ", after: 1},
}

// firstLines knows a phrase of each line that can begin a crash message.
var firstLines = sync.OnceValue(func() *phraseFilter {
	var filter phraseFilter
	filter.add(watchdogTimeout)
	filter.add(tracebackStart)
	for _, p := range crashPatterns {
		filter.add(cmp.Or(p.contains, p.prefix))
	}
	return &filter
})

// A CrashFinder reads one rank's standard error, and keeps the lines that say why it failed, however much output follows
// them. The zero value is ready to use.
type CrashFinder struct {
	partial, previous []byte // the line being read, and the one before it
	lines             int    // how many have been read

	cause    []string
	causeAt  int // the number of the line at which the cause was found
	fatal    bool
	wanted   int  // how many of the next lines belong to the cause
	goStacks bool // the frame in which a Go program panicked is still to come

	// PyTorch follows its watchdog's line with an abort and with exceptions, in any order. They are all effects.
	watchdog   string
	watchdogAt int

	traceback   bool     // a Python traceback is being read
	unraisable  bool     // Python ignored the exception of that traceback
	innermostAt []string // the traceback's last frame so far
}

// Feed takes the next bytes of the stream.
func (f *CrashFinder) Feed(data []byte) {
	for len(data) > 0 {
		data = f.skipOrdinaryLines(data)
		line, rest, ended := bytes.Cut(data, []byte("\n"))
		line = bytes.TrimSuffix(line, []byte("\r"))
		if bytes.IndexByte(line, '\r') >= 0 { // this is much faster than LastIndexByte
			f.partial, line = f.partial[:0], line[bytes.LastIndexByte(line, '\r')+1:]
		}
		f.partial = append(f.partial, line[:min(len(line), maxLineWidth-len(f.partial))]...)
		if ended {
			f.readLine(f.partial)
			f.partial, f.previous = f.previous[:0], f.partial
		}
		data = rest
	}
}

// skipOrdinaryLines counts the first lines of data for as long as they cannot belong to a crash message, and returns the rest.
// It leaves the last of those lines too, because a message may need the line before it.
func (f *CrashFinder) skipOrdinaryLines(data []byte) []byte {
	if len(f.partial) > 0 || f.traceback || f.wanted > 0 || f.goStacks {
		return data
	}
	ordinary := data[:firstLines().clean(data)]
	lastEnd := max(bytes.LastIndexByte(ordinary, '\n'), 0)
	skipped := bytes.LastIndexByte(ordinary[:lastEnd], '\n') + 1
	f.lines += bytes.Count(data[:skipped], []byte("\n"))
	return data[skipped:]
}

// Cause returns the lines that explain the latest failure, or nil.
func (f *CrashFinder) Cause() []string {
	if f.watchdog != "" && f.lines-f.watchdogAt <= recentLines {
		return []string{f.watchdog}
	}
	if !f.fatal && f.lines-f.causeAt > recentLines {
		return nil
	}
	return slices.Clone(f.cause)
}

func (f *CrashFinder) readLine(line []byte) {
	f.lines++
	if bytes.Contains(line, []byte(watchdogTimeout)) {
		f.watchdog, f.watchdogAt = string(line), f.lines
	}
	text := trimRankPrefix(line)
	switch {
	case bytes.HasSuffix(text, []byte(tracebackStart)):
		f.traceback, f.innermostAt = true, nil
		f.unraisable = bytes.Contains(f.previous, []byte("Exception ignored"))
	case f.traceback:
		f.readTraceback(line, text)
	case f.wanted > 0:
		f.wanted--
		f.cause = append(f.cause, string(line))
	case f.goStacks && isOwnGoFrame(f.previous, line):
		f.goStacks = false
		f.cause = append(f.cause, string(f.previous), string(line))
	default:
		f.matchPatterns(line, text)
	}
}

func (f *CrashFinder) readTraceback(line, text []byte) {
	switch {
	case bytes.HasPrefix(text, []byte(`  File "`)):
		f.innermostAt = []string{string(line)}
	case len(text) == 0 || text[0] == ' ':
		if len(f.innermostAt) == 1 {
			f.innermostAt = append(f.innermostAt, string(line))
		}
	default:
		f.traceback = false
		if !f.unraisable {
			f.setCause(append(f.innermostAt, string(line)), crashPattern{})
		}
	}
}

func (f *CrashFinder) matchPatterns(line, text []byte) {
	for i := range crashPatterns {
		pattern := &crashPatterns[i]
		if !pattern.matches(text) {
			continue
		}
		// An error while the program is already failing is an effect, and does not replace the cause.
		if f.cause != nil && f.lines-f.causeAt <= recentLines && (f.fatal || !pattern.fatal) {
			return
		}
		lastTwo := []string{string(f.previous), string(line)}
		f.setCause(lastTwo[1-pattern.before:], *pattern)
		return
	}
}

func (f *CrashFinder) setCause(lines []string, pattern crashPattern) {
	f.cause, f.causeAt, f.fatal, f.wanted, f.goStacks = lines, f.lines, pattern.fatal, pattern.after, pattern.goStacks
}

// trimRankPrefix drops the "[rank3]: " that PyTorch puts before each line of a traceback.
func trimRankPrefix(line []byte) []byte {
	if !bytes.HasPrefix(line, []byte("[rank")) {
		return line
	}
	if _, rest, ok := bytes.Cut(line, []byte("]:")); ok {
		return bytes.TrimPrefix(rest, []byte(" "))
	}
	return line
}

// isOwnGoFrame reports whether two lines of a stack show a call in the program's own code, and not in the runtime.
func isOwnGoFrame(function, place []byte) bool {
	if !bytes.HasPrefix(place, []byte("\t")) || !bytes.Contains(place, []byte(".go:")) {
		return false
	}
	name := string(function)
	return !strings.HasPrefix(name, "runtime.") && !strings.HasPrefix(name, "internal/") && !strings.HasPrefix(name, "panic(")
}
