package errortext

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// An Origin is what a rank's error message says about where its trouble came from.
type Origin int

// The origins.
const (
	Unstated     Origin = iota // there is no message that gorun knows
	Code                       // an exception, panic or assertion that mentions nothing outside the program
	Demand                     // the program seems to have asked too much, or used a GPU wrongly
	Surroundings               // a file, a library or a device failed it, which may differ from host to host
	Peers                      // it could not reach another rank, or waited too long for one
)

// lastLines is how much of a rank's standard error stands for its error if no crash message was found.
const lastLines = 5

type originRule struct {
	origin Origin
	words  *regexp.Regexp
}

// originRules are tried in order. They match widely, because only an error that matches none is surely the program's.
var originRules = sync.OnceValue(func() []originRule {
	rule := func(origin Origin, words ...string) originRule {
		return originRule{origin, regexp.MustCompile(`(?i)` + strings.Join(words, "|"))}
	}
	return []originRule{
		rule(Demand, `out of memory`, `MemoryError`, `bad_alloc`, `illegal memory access`, `device-side assert`, `misaligned address`),
		rule(Peers, `rank \d+ on \S+ is lost`, `connection (?:between|reset|refused|closed|aborted|timed out|failed)`, `Connection\w*Error`,
			`broken pipe`, `no route to host`, `unreachable`, `network error`, `DistNetworkError`, `nccl(?:Remote|System)Error`,
			`communicator was aborted`, `endpoint timeout`, `retry count exceeded`, `communication failure`, `socket closed`),
		rule(Surroundings, `cuda[ _-]?(?:error|failure|driver|runtime|init|unknown|capable|is |not )`, `no cuda`, `is_available`, `nccl`, `cublas`, `cudnn`, `nvml`, `\bhip(?:\b|Error)`, `\bgpus?\b`, `\bECC\b`, `\bnan\b`, `\bdriver\b`,
			`Errno`, `(?:OS|IO|EOF|Import|ModuleNotFound|FileNotFound|Permission)Error`, `timed? ?out`, `killed`, `exited unexpectedly`, `BrokenProcessPool`,
			`bus error`, `SIGBUS`, `SIGILL`, `illegal instruction`, `no such (?:file|device)`, `not found`, `permission denied`,
			`input/output error`, `no space left`, `quota exceeded`, `stale file handle`, `read-only file`, `shared (?:object|librar)`, `too many open files`),
	}
})

// mistakes matches the exceptions that Python raises for wrong code, whatever names their messages quote.
var mistakes = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:\[rank\d+\]: )?(?:Key|Index|Attribute|Type|Name|UnboundLocal|ZeroDivision|Syntax)Error\b`)
})

// OriginOf classifies the error of a rank that has failed. said is what the rank told gorun itself, if anything.
func OriginOf(said string, output wire.ErrorOutput) Origin {
	if output.PeerError != wire.NoPeerError {
		return Peers
	}
	message := slices.DeleteFunc(slices.Clone(output.Crash), isSourcePlace)
	switch last := strings.Join(message, "\n"); {
	case len(output.Crash) == 0:
		message = finalLines(output.Stderr, lastLines)
	case bytes.Contains(output.Stderr, []byte("above exception")): // Python's last exception may only be its handler's
		message = append(message, slices.DeleteFunc(strings.Split(string(output.Stderr), "\n"), isSourcePlace)...)
	case mistakes().MatchString(last):
		return Code
	case strings.HasSuffix(last, "AssertionError"): // only its source says what was asserted
		message = output.Crash[len(output.Crash)-min(2, len(output.Crash)):]
	}
	text := said + "\n" + strings.Join(message, "\n")
	for _, rule := range originRules() {
		if rule.words.MatchString(text) {
			return rule.origin
		}
	}
	if len(output.Crash) > 0 && !strings.Contains(text, "MPI_") { // MPI reports a dead peer as it reports a wrong argument
		return Code
	}
	return Unstated
}

// isSourcePlace reports whether a line of a crash message shows Python's or Go's source, whose names say nothing about the error.
func isSourcePlace(line string) bool {
	text := string(trimRankPrefix([]byte(line)))
	return strings.HasPrefix(text, "\t") || strings.HasPrefix(text, "  ") && !strings.HasPrefix(text, "  what():")
}

var killedWorker = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`DataLoader worker \(pid.*\) (?:is killed by signal: Killed|exited unexpectedly\s*$)|BrokenProcessPool: `)
})

// WorkerWasKilled reports whether a rank has failed because one of its worker processes died, perhaps of SIGKILL.
func WorkerWasKilled(output wire.ErrorOutput) bool {
	return slices.ContainsFunc(output.Crash, killedWorker().MatchString)
}

// IsPythonException reports whether the lines that a CrashFinder found are from a Python traceback.
func IsPythonException(crash []string) bool {
	return len(crash) > 0 && strings.HasPrefix(string(trimRankPrefix([]byte(crash[0]))), `  File "`)
}

func finalLines(stderr []byte, n int) []string {
	lines := strings.Split(strings.TrimSpace(string(stderr)), "\n")
	return lines[max(len(lines)-n, 0):]
}

var number = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`0x[0-9a-f]+|\d+`) })

// Fingerprint returns a text that is the same for the same error at the same line of source, whichever rank has it.
// It leaves out the message's numbers, since those are often times, addresses and ids. Without a crash message, it takes
// the last line of standard error.
func Fingerprint(output wire.ErrorOutput) string {
	lines := output.Crash
	if len(lines) == 0 {
		lines = finalLines(output.Stderr, 1)
	}
	var fingerprint strings.Builder
	for _, line := range lines {
		text := string(trimRankPrefix([]byte(line)))
		if !isSourcePlace(line) {
			text = number().ReplaceAllString(text, "0")
		}
		fingerprint.WriteString(text + "\n")
	}
	return fingerprint.String()
}
