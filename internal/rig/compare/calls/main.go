// Command calls is gorun's side of the comparison. Its twins are ../mpi/calls.c and ../mpi/values.py. It runs as two
// ranks, or as any number for the collectives that take no counts. With --alloc, its buffers come from collective.Alloc.
//
// Each rank connects to the Unix socket that its argument names, and answers each line "OPERATION BYTES REWRITE CALLS"
// with a line "SECONDS DIGEST". If CALLS is positive, it warms up, passes a barrier and times that many calls. If it is
// 0, it makes two calls on known data and digests the buffers. Between lines it sleeps, so that another library can run.
// It passes a barrier before it answers, because a library may still hold a sent message that moves only during its calls.
package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
	_ "github.com/gorun-hpc/gorun/collective/ucx" // for the setting that uses it
	"github.com/gorun-hpc/gorun/internal/bench"
)

// room is the elements in each buffer: two blocks of 16 MiB, and a guard.
const room = 8<<20 + guard

// guard is how many elements past those in use a digest covers.
const guard = 16

// A rank holds what the operations work on.
type rank struct {
	*collective.Comm
	self, peer     int
	in, out, fresh []float32 // fresh is what in is rewritten from
}

func main() {
	alloc := flag.Bool("alloc", false, "take the buffers from collective.Alloc")
	flag.Parse()
	c, err := collective.Init(context.Background())
	check(err)
	r := &rank{c, c.Rank(), c.Rank() ^ 1, make([]float32, room), make([]float32, room), make([]float32, room)}
	if *alloc {
		r.in, r.out = must(collective.Alloc[float32](c, room)), must(collective.Alloc[float32](c, room))
	}
	for i := range r.fresh {
		r.fresh[i] = float32(i%251 + 3*r.self)
	}
	warmHeap()
	conn := must(net.Dial("unix", flag.Arg(0)))
	must(fmt.Fprintln(conn, r.self))
	for lines := bufio.NewReader(conn); ; {
		awaitInput(conn.(*net.UnixConn))
		var name string
		var bytes, rewrite, calls int
		_, err := fmt.Fscanln(lines, &name, &bytes, &rewrite, &calls)
		if errors.Is(err, io.EOF) {
			break
		}
		check(err)
		seconds, digest := r.run(name, bytes/4, rewrite != 0, calls)
		check(c.Barrier())
		must(fmt.Fprintln(conn, seconds, digest))
	}
	check(c.Close())
}

// warmHeap touches all the memory that the heap may grow to between collections, as a program that has run for a while
// has. Otherwise every call that allocates would be timed with page faults.
func warmHeap() {
	garbage := make([]byte, 3*4*room)
	for i := 0; i < len(garbage); i += 4096 {
		garbage[i] = 1
	}
	runtime.GC()
}

// awaitInput sleeps in a way that Go's runtime takes for computing. After a sleep that it knows of, its monitor thread
// interrupts the rank every 20 µs for some milliseconds, which would be the whole of a sample.
func awaitInput(conn *net.UnixConn) {
	check(must(conn.SyscallConn()).Control(func(fd uintptr) {
		input := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}
		for input.Revents == 0 { // the signal with which Go preempts a goroutine ends the call early
			_, _, _ = unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&input)), 1, 0, 0, 0, 0)
		}
	}))
}

func (r *rank) run(name string, n int, rewrite bool, calls int) (seconds float64, digest uint32) {
	call, free := r.operation(name, n)
	defer free()
	repeat := func(times int) {
		root, size := 0, r.Size()
		for range times {
			if rewrite {
				bench.Rewrite(r.in[:n], r.fresh)
			}
			call(root)
			root++
			if root == size {
				root = 0
			}
		}
	}
	if calls > 0 {
		repeat(calls/8*2 + 2)
		check(r.Barrier())
		start := time.Now()
		repeat(calls)
		return time.Since(start).Seconds(), 0
	}
	used := cmp.Or(map[string]int{"window": windowLength, "halo": 4}[name], r.Size())*n + guard
	used = min(used, room)
	copy(r.in[:used], r.fresh)
	clear(r.out[:used])
	repeat(2)
	for i := range used {
		digest = (digest*31+math.Float32bits(r.in[i])>>8)*31 + math.Float32bits(r.out[i])>>8
	}
	return 0, digest
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}
