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

// goLibrary is the prefix of the names of all functions in gorun's Go library.
const goLibrary = "github.com/gorun-hpc/gorun/"

// A waitKind says what a rank in some call is waiting for. The later kinds are the stronger evidence that it waits for other
// ranks.
type waitKind int

const (
	notWaiting     waitKind = iota
	maybeWaiting            // it may be waiting for peers, or computing: a backward pass, or a wait for the GPU
	messageWait             // it waits for a point-to-point message
	collectiveWait          // it waits in a collective
)

// A waitRule recognises the calls of one library in which a rank waits.
type waitRule struct {
	kind           waitKind
	file, function *regexp.Regexp // the first group of function that matches gives the call's name
	call           string         // the name, if function has no group
}

const (
	mpiCollectives = `[Aa]llreduce|[Bb]arrier|[Bb]cast|[Aa]llgatherv?|[Aa]lltoall[vw]?|[Gg]atherv?|[Ss]catterv?|[Rr]educe(?:_scatter\w*)?|[Ss]can|[Ee]xscan`
	mpiMessages    = `[Rr]ecv|[Mm]recv|[Ss]s?end|[Ss]endrecv\w*|[Ww]ait(?:all|any|some)?|[Tt]est(?:all|any|some)?|[IiMm]?[Pp]robe`
)

// frameRules recognise a wait by the function and file of a frame. They are compiled on first use, so that they do not slow the
// start of every agent and launcher.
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
		// Open MPI 4's MPI_Finalize ends by jumping to this function, and so leaves no frame of its own.
		{kind: collectiveWait, function: regexp.MustCompile(`^ompi_mpi_finalize$`), call: "MPI_Finalize"},
		match(messageWait, ``, `P?(MPI_(?:`+mpiMessages+`))(?:_c)?`),
		match(collectiveWait, `libtorch`, `(c10d::Reducer::finalize_backward|c10d::\w*Work\w*::wait|c10d::ProcessGroup\w*::Work\w*::wait)`),
		match(collectiveWait, ``, `(nccl(?:CommInitRank\w*|GroupEnd|CommDestroy))`),
		match(collectiveWait, ``, `(gloo::(?:allreduce|allgather|barrier|broadcast|alltoall))`),
		match(maybeWaiting, ``, `(cu(?:da)?(?:Stream|Event|Ctx|Device)Synchronize|hip(?:Stream|Event|Device)Synchronize)\w*`),
		match(collectiveWait, `\.go$`, regexp.QuoteMeta(goLibrary)+`collective(?:/gpu)?\.(?:\(\*\w+\)\.)?(`+mpiCollectives+`|ReduceScatter|Split|Init|NewComm)(?:[A-Z]\w*)?(?:\[\.\.\.\])?`),
		match(messageWait, `\.go$`, regexp.QuoteMeta(goLibrary)+`collective(?:/gpu)?\.(?:\(\*\w+\)\.)?(`+mpiMessages+`)(?:[A-Z]\w*)?(?:\[\.\.\.\])?`),
	}
})

// lineRules recognise a wait by the text of a Python line. They cover calls that have no Python frame of their own, such as
// mpi4py's.
var lineRules = sync.OnceValue(func() []waitRule {
	// Most lower-case names are ambiguous, as in torch.gather. They count only on a variable with "comm" or "world" in its name.
	const unmistakable = `|allreduce|allgather|alltoall|bcast|barrier`
	const method = `(?:(?i:comm|world)\w*\.(%s)|\.(%s))\(`
	capitals := func(names string) string { return regexp.MustCompile(`\[([A-Z])[a-z]\]`).ReplaceAllString(names, "$1") }
	return []waitRule{
		{kind: collectiveWait, function: regexp.MustCompile(fmt.Sprintf(method, mpiCollectives, capitals(mpiCollectives)+unmistakable))},
		{kind: messageWait, function: regexp.MustCompile(fmt.Sprintf(method, mpiMessages, `Recv|Ss?end|Sendrecv|Wait(?:all|any|some)?|Probe`))},
		{kind: maybeWaiting, function: regexp.MustCompile(`\.(item|tolist|cpu|block_until_ready)\(\)`)},
		// DDP's forward pass waits in these for the previous step's gradients.
		{kind: maybeWaiting, function: regexp.MustCompile(`\.(set_runtime_stats_and_log|_rebuild_buckets)\(\)`)},
	}
})

// A wait is a call in which a rank waits. The zero value means that it does not wait.
type wait struct {
	kind waitKind
	call string
}

// isBarrier reports whether the call is one of those with which a rank ends an epoch or the whole run.
func (w wait) isBarrier() bool {
	return strings.Contains(strings.ToLower(w.call), "barrier") || w.call == "destroy_process_group"
}

// mayAwaitOneRank reports whether programs use the call to wait while one rank evaluates, saves or downloads.
func (w wait) mayAwaitOneRank() bool {
	call := strings.ToLower(w.call)
	return w.isBarrier() || strings.Contains(call, "broadcast") || strings.Contains(call, "bcast") || strings.HasSuffix(call, "_buffers")
}

// compilers holds the functions in which frameworks compile code, each with the end of its file's path.
var compilers = []struct{ function, file string }{
	{"_compile", "/torch/_dynamo/convert_frame.py"},
	{"compile_fx_inner", "/torch/_inductor/compile_fx.py"},
	{"_run_ninja_build", "/torch/utils/cpp_extension.py"},
	{"compile", "/triton/compiler/compiler.py"},
	{"compile_or_get_cached", "/jax/_src/compiler.py"},
}

func isCompiler(f stack.Frame) bool {
	for _, compiler := range compilers {
		if f.Function == compiler.function && strings.HasSuffix(f.File, compiler.file) {
			return true
		}
	}
	return false
}

// findWait returns the wait of the first rule that matches a text from a file.
func findWait(rules []waitRule, file, text string) wait {
	for _, r := range rules {
		if groups := r.function.FindStringSubmatch(text); groups != nil && (r.file == nil || r.file.MatchString(file)) {
			return wait{kind: r.kind, call: cmp.Or(r.call, cmp.Or(groups[1:]...))}
		}
	}
	return wait{}
}

// A waitCache remembers the result of frameRules for each file and function, because all ranks have nearly the same frames.
type waitCache map[[2]string]wait

func (cache waitCache) waitOf(f stack.Frame) wait {
	key := [2]string{f.File, f.Function}
	if _, ok := cache[key]; !ok {
		cache[key] = findWait(frameRules(), f.File, f.Function)
	}
	return cache[key]
}

// cutAtWait finds the outermost call that waits, and drops the frames inside it, which differ from one moment to the next.
func (cache waitCache) cutAtWait(frames []stack.Frame) ([]stack.Frame, wait) {
	kept, found := frames, wait{}
	for i, f := range slices.Backward(frames) {
		switch w := cache.waitOf(f); {
		case w.kind == notWaiting && found.kind != notWaiting && isUserCode(f): // The library has called back into user code.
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

// isUserCode guesses whether a frame belongs to the user's program rather than to a library.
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

// innermostUserFrame returns the innermost frame of user code. Failing that, it takes any Python frame, and then any named one.
func innermostUserFrame(frames []stack.Frame) (_ stack.Frame, ok bool) {
	for _, wanted := range []func(stack.Frame) bool{isUserCode, isPython, func(f stack.Frame) bool { return f.Function != "" }} {
		if i := slices.IndexFunc(frames, wanted); i >= 0 {
			return frames[i], true
		}
	}
	return stack.Frame{}, false
}

// Callers returns the innermost few frames that show where a program has called PyTorch. They are its own or, if it is an
// installed package, any that are not PyTorch's.
func Callers(frames []stack.Frame) []stack.Frame {
	const most = 3
	unwanted := func(f stack.Frame) bool { return !isUserCode(f) }
	if !slices.ContainsFunc(frames, isUserCode) {
		unwanted = func(f stack.Frame) bool { return strings.Contains(f.File, "/torch/") }
	}
	callers := slices.DeleteFunc(slices.Clone(frames), unwanted)
	return callers[:min(len(callers), most)]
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

// describeBriefly is like DescribeFrame, but leaves out the directory.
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

// VisibleFrames drops the frames inside a call of gorun's Go library. For one of the library's own goroutines it returns nil.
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
