package stackmerge

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

// goLibrary begins the names of the functions of gorun's own library.
const goLibrary = "github.com/gorun-hpc/gorun/"

// A waitKind is what a call says of other ranks.
type waitKind int

const (
	notWaiting     waitKind = iota
	maybeWaiting            // it may be waiting for peers, or computing: a backward pass, or a wait for the GPU
	messageWait             // a message
	collectiveWait          // a collective
)

// A waitRule recognises the calls of one library in which a rank waits.
type waitRule struct {
	kind           waitKind
	file, function *regexp.Regexp // the function's first group, if it has one, names the call
}

const (
	mpiCollectives = `[Aa]llreduce|[Bb]arrier|[Bb]cast|[Aa]llgatherv?|[Aa]lltoall[vw]?|[Gg]atherv?|[Ss]catterv?|[Rr]educe(?:_scatter\w*)?|[Ss]can|[Ee]xscan`
	mpiMessages    = `[Rr]ecv|[Mm]recv|[Ss]s?end|[Ss]endrecv\w*|[Ww]ait(?:all|any|some)?|[Tt]est(?:all|any|some)?|[IiMm]?[Pp]robe`
)

// frameRules are compiled on first use, as every agent and launcher would otherwise pay for them at its start.
var frameRules = sync.OnceValue(func() []waitRule {
	match := func(kind waitKind, file, function string) waitRule {
		return waitRule{kind: kind, file: regexp.MustCompile(file), function: regexp.MustCompile(`^(?:` + function + `)$`)}
	}
	return []waitRule{
		match(collectiveWait, `/torch/distributed/`, `_?(all_reduce|all_gather|all_to_all|reduce|broadcast|gather|scatter|barrier|monitored_barrier)\w*`),
		match(collectiveWait, `/torch/distributed/`, `(init_process_group|new_group|destroy_process_group)`),
		match(messageWait, `/torch/distributed/`, `(send|recv)(?:_object_list)?`),
		match(collectiveWait, `/torch/nn/parallel/distributed\.py$`, `(_sync_buffers|_sync_module_buffers)`),
		match(maybeWaiting, `/torch/`, `(backward|synchronize)`),
		match(collectiveWait, `/jax/experimental/multihost_utils\.py$`, `(sync_global_devices|process_allgather|broadcast_one_to_all|assert_equal)`),
		match(collectiveWait, `/jax/_src/distributed\.py$`, `(initialize|shutdown)`),
		match(maybeWaiting, `/jax/`, `(block_until_ready|device_get|_value)`),
		match(collectiveWait, ``, `P?(MPI_(?:`+mpiCollectives+`|Init|Init_thread|Finalize|Neighbor_\w+|Comm_(?:split|dup|create)\w*|Win_fence|File_\w+_all))(?:_c)?`),
		match(messageWait, ``, `P?(MPI_(?:`+mpiMessages+`))(?:_c)?`),
		match(collectiveWait, `libtorch`, `(c10d::Reducer::finalize_backward|c10d::\w*Work\w*::wait|c10d::ProcessGroup\w*::Work\w*::wait)`),
		match(collectiveWait, ``, `(nccl(?:CommInitRank\w*|GroupEnd|CommDestroy))`),
		match(collectiveWait, ``, `(gloo::(?:allreduce|allgather|barrier|broadcast|alltoall))`),
		match(maybeWaiting, ``, `(cu(?:da)?(?:Stream|Event|Ctx|Device)Synchronize|hip(?:Stream|Event|Device)Synchronize)\w*`),
		match(collectiveWait, `\.go$`, regexp.QuoteMeta(goLibrary)+`collective(?:/gpu)?\.(?:\(\*\w+\)\.)?(`+mpiCollectives+`|ReduceScatter|Split|Init|NewComm)(?:[A-Z]\w*)?(?:\[\.\.\.\])?`),
		match(messageWait, `\.go$`, regexp.QuoteMeta(goLibrary)+`collective(?:/gpu)?\.(?:\(\*\w+\)\.)?(`+mpiMessages+`)(?:[A-Z]\w*)?(?:\[\.\.\.\])?`),
	}
})

// lineRules do the same by the text of a Python line, for calls that have no Python frame of their own.
var lineRules = sync.OnceValue(func() []waitRule {
	// Most names in lower case could be anything's, as in torch.gather, so they count only on what is called a communicator.
	const unmistakable = `|allreduce|allgather|alltoall|bcast|barrier`
	const method = `(?:(?i:comm|world)\w*\.(%s)|\.(%s))\(`
	capitals := func(names string) string { return regexp.MustCompile(`\[([A-Z])[a-z]\]`).ReplaceAllString(names, "$1") }
	return []waitRule{
		{kind: collectiveWait, function: regexp.MustCompile(fmt.Sprintf(method, mpiCollectives, capitals(mpiCollectives)+unmistakable))},
		{kind: messageWait, function: regexp.MustCompile(fmt.Sprintf(method, mpiMessages, `Recv|Ss?end|Sendrecv|Wait(?:all|any|some)?|Probe`))},
		{kind: maybeWaiting, function: regexp.MustCompile(`\.(item|tolist|cpu|block_until_ready)\(\)`)},
	}
})

// A wait is a call in which a rank waits. The zero value is none.
type wait struct {
	kind waitKind
	call string
}

func (r waitRule) find(text string) wait {
	if groups := r.function.FindStringSubmatch(text); groups != nil {
		return wait{kind: r.kind, call: cmp.Or(groups[1:]...)}
	}
	return wait{}
}

func waitOfLine(line string) wait {
	for _, r := range lineRules() {
		if w := r.find(line); w.kind != notWaiting {
			return w
		}
	}
	return wait{}
}

// A waitCache remembers what it has found of frames, since ranks have nearly the same ones.
type waitCache map[[2]string]wait

func (known waitCache) waitOf(f stack.Frame) wait {
	key := [2]string{f.File, f.Function}
	w, ok := known[key]
	if ok {
		return w
	}
	for _, r := range frameRules() {
		if w = r.find(f.Function); w.kind != notWaiting && r.file.MatchString(f.File) {
			known[key] = w
			return w
		}
	}
	known[key] = wait{}
	return wait{}
}

// cutAtWait finds the outermost call that waits, and drops the frames inside it, which differ from one moment to the next.
func (known waitCache) cutAtWait(frames []stack.Frame) ([]stack.Frame, wait) {
	kept, found := frames, wait{}
	for i, f := range slices.Backward(frames) {
		switch w := known.waitOf(f); {
		case w.kind == notWaiting && found.kind != notWaiting && isUserCode(f): // it has called back into the program
			kept, found = frames, wait{}
		case w.kind != notWaiting && found.kind == notWaiting:
			kept, found = frames[i:], w
		case found.kind == maybeWaiting && w.kind > maybeWaiting:
			found.kind = w.kind
		}
		if found.kind > maybeWaiting {
			break
		}
	}
	return kept, found
}

// isUserCode guesses whether a frame is of the user's program, and not of a library.
func isUserCode(f stack.Frame) bool {
	switch f.Language {
	case stack.Python:
		return !strings.HasPrefix(f.File, "<frozen") && !strings.Contains(f.File, "-packages/") &&
			!strings.Contains(f.File, "/lib/python3") && !strings.Contains(f.File, "/lib64/python3")
	case stack.Go:
		first, _, nested := strings.Cut(f.Function, "/")
		return strings.HasPrefix(f.Function, "main.") || nested && strings.Contains(first, ".") && !strings.HasPrefix(f.Function, goLibrary)
	}
	return f.Function != "" && f.Function != "_start" && !strings.HasPrefix(f.File, "[") && !strings.Contains(path.Base(f.File), ".so")
}

// innermostUserFrame returns the frame that best says where the program is.
func innermostUserFrame(frames []stack.Frame) (_ stack.Frame, ok bool) {
	for _, wanted := range []func(stack.Frame) bool{isUserCode, isPython, func(f stack.Frame) bool { return f.Function != "" }} {
		if i := slices.IndexFunc(frames, wanted); i >= 0 {
			return frames[i], true
		}
	}
	return stack.Frame{}, false
}

func isPython(f stack.Frame) bool { return f.Language == stack.Python }

func functionOf(f stack.Frame) string {
	if f.Function == "" {
		return fmt.Sprintf("%#x", f.Address)
	}
	if call, ok := strings.CutPrefix(f.Function, "PMPI_"); ok {
		return "MPI_" + call
	}
	return strings.TrimPrefix(f.Function, goLibrary)
}

// DescribeFrame returns a frame as "function (file:line)".
func DescribeFrame(f stack.Frame) string {
	if f.Line == 0 {
		return functionOf(f) + " (" + f.File + ")"
	}
	return fmt.Sprintf("%s (%s:%d)", functionOf(f), f.File, f.Line)
}

// describeBriefly is like Describe, without the folder.
func describeBriefly(f stack.Frame) string {
	f.File = path.Base(f.File)
	return DescribeFrame(f)
}

// MainThread returns the thread or goroutine that runs a program's main.
func MainThread(p stack.Process) stack.Thread {
	for _, thread := range p.Threads {
		if thread.ID != 0 || slices.ContainsFunc(thread.Frames, func(f stack.Frame) bool { return f.Function == "main.main" }) {
			return thread
		}
	}
	return stack.Thread{}
}

// VisibleFrames leaves out the inner frames of gorun's Go library, and its own goroutines.
func VisibleFrames(frames []stack.Frame) []stack.Frame {
	for i, f := range slices.Backward(frames) {
		if strings.HasPrefix(f.Function, goLibrary) && !slices.ContainsFunc(frames[:i], isUserCode) {
			if i == len(frames)-1 {
				return nil
			}
			return frames[i:]
		}
	}
	return frames
}
