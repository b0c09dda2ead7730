package stackreader

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
	"github.com/gorun-hpc/gorun/launcher/internal/stackreader/addrspace"
)

const (
	// runningTimeout is how long a process's running threads get to yield a stack, and retryInterval is the pause between tries.
	runningTimeout, retryInterval = 300 * time.Millisecond, time.Millisecond
	// sampleTimeout is how long to wait for a sample before trying the less exact method too.
	sampleTimeout = 50 * time.Millisecond
	// maxSamplers is how many threads of a process are sampled at once. Each sampler counts against a limit on locked memory.
	maxSamplers = 6
	// maxWatchedStack is how much of the main thread's stack is watched for writes.
	maxWatchedStack = 1 << 20
)

var (
	errNoSample  = errors.New("it is running, but stayed in the kernel or got no CPU while gorun read it")
	errNoSampler = errors.New("it is running, and the kernel does not let gorun sample it (see kernel.perf_event_paranoid)")
)

var arch = map[string]*addrspace.Arch{"amd64": &addrspace.AMD64, "arm64": &addrspace.ARM64}[runtime.GOARCH]

// A nativeStack gets the native calls of one thread. It never stops the thread: a stop makes the kernel
// interrupt whatever system call the thread is in or about to enter, which can shorten a write or fail a wait.
type nativeStack struct {
	task    task
	space   *addrspace.Space
	sampler *sampler
	watched []byte // the latest copy of the main thread's stack

	calls []uint64 // an address within each, the innermost first
	err   error    // why some or all calls are missing

	timeLeft time.Duration // see stack.Thread
}

// readNativeStacks returns a stack for each of the tasks, in their order.
func readNativeStacks(ctx context.Context, tasks []task, space *addrspace.Space) []*nativeStack {
	var stacks []*nativeStack
	for _, t := range tasks {
		stacks = append(stacks, &nativeStack{task: t, space: space, err: errNoSample})
	}
	defer func() {
		for _, s := range stacks {
			s.stopSampler()
		}
	}()
	start := time.Now()
	for pending := slices.Clone(stacks); ; time.Sleep(retryInterval) {
		pending = slices.DeleteFunc(pending, func(s *nativeStack) bool { return ctx.Err() != nil || s.try(time.Since(start)) })
		if len(pending) == 0 || time.Since(start) > runningTimeout {
			return stacks
		}
		for _, s := range pending[:min(len(pending), maxSamplers)] {
			s.startSampler()
		}
	}
}

func (s *nativeStack) startSampler() {
	if s.sampler != nil || errors.Is(s.err, errNoSampler) {
		return
	}
	var err error
	s.sampler, err = startSampler(s.task.id)
	if err != nil {
		s.err = errNoSampler
	}
}

func (s *nativeStack) stopSampler() {
	if s.sampler != nil {
		s.sampler.close()
		s.sampler = nil
	}
}

// try makes one attempt by each method, and reports whether there is nothing more to wait for.
func (s *nativeStack) try(waited time.Duration) bool {
	sampleUnlikely := errors.Is(s.err, errNoSampler) || waited > sampleTimeout
	done := s.trySample() || s.tryBlocked() || sampleUnlikely && s.tryWatching()
	if done {
		s.stopSampler()
	}
	return done
}

func (s *nativeStack) trySample() bool {
	if s.sampler == nil {
		return false
	}
	registers, stack, ok := s.sampler.sample()
	if ok {
		s.calls, s.err = s.space.Unwind(registers, s.space.Memory().WithCopy(registers.StackPointer(), stack), maxFrames)
	}
	return ok
}

// tryBlocked unwinds a thread that is asleep or stopped. The result counts only if the thread is in the same place afterwards.
func (s *nativeStack) tryBlocked() bool {
	before, err := s.task.blockedAt()
	if errors.Is(err, errRunning) {
		return false
	}
	if err != nil {
		s.err = err
		return true
	}
	calls, err := s.space.Unwind(arch.FromPointers(before.stackPointer, before.pc), s.space.Memory(), maxFrames)
	timeLeft := s.task.timeLeft(before.call, s.space.Memory())
	if after, _ := s.task.blockedAt(); after != before {
		return false
	}
	s.calls, s.timeLeft, s.err = calls, timeLeft, err
	return true
}

// tryWatching is for a running main thread that gives no sample, such as one that spins in MPI.
// It compares successive copies of the stack, and unwinds from the deepest word that has changed.
// The stack of a thread that keeps yielding its CPU may never seem to change, so the first copy is checked for that.
func (s *nativeStack) tryWatching() bool {
	if s.task.id != s.task.pid || arch != &addrspace.AMD64 || s.space.MainStackEnd == 0 {
		return false
	}
	start := max(s.space.MainStackStart, s.space.MainStackEnd-maxWatchedStack)
	before, now := s.watched, make([]byte, s.space.MainStackEnd-start)
	if _, err := addrspace.ProcessReader(s.task.id).ReadAt(now, int64(start)); err != nil {
		return false
	}
	s.watched = now
	stack := s.space.Memory().WithCopy(start, now)
	if before == nil {
		s.calls = s.space.UnwindFromYield(start, stack, maxFrames)
	}
	for i := range before {
		if before[i] != now[i] {
			s.calls = s.space.UnwindFromWrite(start+uint64(i&^7), stack, maxFrames)
			break
		}
	}
	return s.calls != nil
}

// addNative puts native frames into the threads. Each task belongs to the thread with the same index.
func addNative(ctx context.Context, threads []stack.Thread, tasks []task, space *addrspace.Space, interpreter string) {
	stacks := readNativeStacks(ctx, tasks, space)
	var addresses []uint64
	for _, s := range stacks {
		addresses = append(addresses, s.calls...)
	}
	located := space.Locate(addresses)
	for i, s := range stacks {
		var frames []stack.Frame
		for _, address := range s.calls {
			frames = append(frames, located[address])
		}
		t := &threads[i]
		if t.Frames != nil {
			frames = calledByPython(frames, interpreter)
		} else if s.err != nil && t.Missing == "" {
			t.Missing = explain(s.err)
		}
		t.Frames, t.TimeLeft = append(frames, t.Frames...), s.timeLeft
	}
}

// calledByPython keeps the native frames that the innermost Python frame has called, without the interpreter's own.
func calledByPython(frames []stack.Frame, interpreter string) []stack.Frame {
	if i := slices.IndexFunc(frames, func(f stack.Frame) bool { return strings.HasPrefix(f.Function, "_PyEval_EvalFrame") }); i >= 0 {
		frames = frames[:i]
	}
	for len(frames) > 0 && frames[len(frames)-1].File == interpreter {
		frames = frames[:len(frames)-1]
	}
	return frames
}
