package fakecuda_test

import (
	"errors"
	"os"
	"runtime"

	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/rig/fakecuda"
)

// under reports whether this process has the setting. If not, it runs the rule again in one that does.
func (f fixture) under(setting string) bool {
	if os.Getenv("SETTING") == "" {
		runAgain(f.T, setting, "SETTING=1")
		return false
	}
	return true
}

func (f fixture) wantRan(ran bool) {
	f.Helper()
	if got := f.firstByte() == 0; got != ran {
		f.Fatalf("the queued work ran: %t, want %t", got, ran)
	}
}

var streamRules = map[string]func(f fixture){
	"streams are ordered by events alone": func(f fixture) {
		other, event := must(f.device.NewStream()), must(f.device.NewEvent())
		f.stream.Zero(f.memory, size)
		other.After(event)
		f.stream.Record(event)
		f.want(other.Wait(), nil)
		f.wantRan(false)
		other.After(event)
		f.want(event.Close(), nil)
		f.want(other.Wait(), nil)
		f.wantRan(true)
	},
	"an event covers only the work before it": func(f fixture) {
		event := must(f.device.NewEvent())
		f.stream.Zero(f.memory.Add(1), 1)
		f.stream.Record(event)
		f.stream.Zero(f.memory, 1)
		f.want(event.Wait(), nil)
		f.wantRan(false)
		if must(f.stream.Done()) {
			f.Error("the first query found the work done")
		}
		for !must(f.stream.Done()) {
			runtime.Gosched()
		}
		f.wantRan(true)
	},
	"an empty stream is not waited for, unless others can fill it": func(f fixture) {
		s := must(f.device.NewHighPriorityStream())
		s.Zero(f.memory, 1)
		f.want(errors.Join(s.Wait(), s.Wait(), f.stream.Wait()), nil)
		s.Handle()
		f.want(errors.Join(s.Wait(), s.Wait()), nil)
		if got := must(fakecuda.Count()).Synchronizations; got != 3 {
			f.Errorf("got %d synchronizations, want 3", got)
		}
	},
	"early work needs no wait": func(f fixture) {
		if f.under(fakecuda.Early) {
			f.stream.Zero(f.memory, size)
			f.wantRan(true)
		}
	},
	"a fault comes late and drops all later work": func(f fixture) {
		landing := must(f.device.AllocPinned(1))
		f.want(fakecuda.Fail(f.stream.Handle()), nil)
		f.firstByte()
		f.stream.Download(landing, f.memory)
		f.want(f.stream.Wait(), launchFailed)
		if landing[0] != 0 {
			f.Error("work ran after the fault")
		}
		_, err := f.device.DefaultStream().Done()
		f.want(err, launchFailed)
	},
	"a stream is wrapped only on its own device": func(f fixture) {
		must(f.device.WrapStream(f.stream.Handle())).Zero(f.memory, size)
		f.want(f.stream.Wait(), nil)
		f.wantRan(true)
		if _, err := must(cuda.Open(1)).WrapStream(f.stream.Handle()); err == nil {
			f.Error("another device wrapped it")
		}
	},
	"shared memory has a limit": func(f fixture) {
		f.want(f.copyWithShared(f.memory, f.memory, 1, 100<<10), nil)
		if got := must(fakecuda.Count()).SharedBytes; got != 100<<10 {
			f.Errorf("the launch asked for %d bytes", got)
		}
		f.want(f.copyWithShared(f.memory, f.memory, 1, 1<<20), invalidValue)
	},
	"memory is pinned without cuMemHostRegister": func(f fixture) {
		if f.under(fakecuda.NoHostRegister) {
			pinned := must(f.device.AllocPinned(8))
			clear(pinned)
			f.stream.Upload(f.memory, pinned)
			f.want(f.stream.Wait(), nil)
			f.wantRan(true)
			f.want(f.device.FreePinned(pinned), nil)
		}
	},
}
