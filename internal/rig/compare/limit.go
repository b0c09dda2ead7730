package main

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/bench"
	"github.com/gorun-hpc/gorun/transport/shm"
)

const (
	// limitPiece is how much goes through shared memory in one step, so that copying in and copying out overlap.
	limitPiece = 32 << 10
	limitRing  = 256 << 10
	// flagBytes is how much travels in the cache line of a flag, and so costs nothing more.
	flagBytes = 56
)

// Two cores do the least that an operation needs, with no library: they pass a flag, and copy through shared memory.
// A library may find a quicker way to copy, so see report.isAtLimit for when their time counts as a limit.
type cores struct {
	cpus  [2]int
	sides [2]core
	slots [2][]byte // for traffic both ways
	ring  []byte    // for traffic one way
}

type core struct {
	step           atomic.Int64
	_              [248]byte
	in, out, fresh []byte
	work           chan func() // carried out on a thread that is bound to the core
	_              [176]byte
}

// startCores takes the first two CPUs that this process may use. Its threads last as long as the process.
func startCores() (*cores, error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return nil, err
	}
	if allowed.Count() < 2 {
		return nil, fmt.Errorf("the comparison needs two CPUs, and has %d", allowed.Count())
	}
	c, bound := &cores{ring: make([]byte, limitRing)}, make(chan error)
	for side, cpu := 0, 0; side < 2; cpu++ {
		if !allowed.IsSet(cpu) {
			continue
		}
		own := &c.sides[side]
		c.cpus[side], c.slots[side] = cpu, make([]byte, limitPiece)
		own.in, own.out, own.fresh, own.work = touched(), touched(), touched(), make(chan func(), 1)
		go func(cpu int) {
			runtime.LockOSThread()
			bound <- bindThread(0, cpu)
			for work := range own.work {
				work()
			}
		}(cpu)
		side++
	}
	// The goroutine that hands out the work must not wait for one of the two that spin.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 3))
	return c, errors.Join(<-bound, <-bound)
}

// touched returns a buffer whose pages are its own, and huge if they can be. Those that were never written are all one page of zeros.
func touched() []byte {
	buf := make([]byte, largestBlock)
	_ = unix.Madvise(buf, unix.MADV_HUGEPAGE) // a kernel may lack them
	for i := 0; i < len(buf); i += 4096 {
		buf[i] = 1
	}
	return buf
}

// meet returns once the other core has come as far.
func (c *cores) meet(side int) {
	step := c.sides[side].step.Add(1)
	for c.sides[1-side].step.Load() < step {
	}
}

// run is worker.run for the bare traffic of a cell.
func (c *cores) run(one cell, calls int) (seconds float64, _ uint32, _ error) {
	times := make(chan time.Duration, 2)
	for side := range c.sides {
		c.sides[side].work <- func() {
			c.repeat(side, one, calls/8*2+2)
			start := time.Now()
			c.repeat(side, one, calls)
			times <- time.Since(start)
		}
	}
	return max(<-times, <-times).Seconds(), 0, nil
}

func (c *cores) repeat(side int, one cell, calls int) {
	own, bytes := &c.sides[side], int(one.blocks*float64(one.size))
	slot := side
	for i := range calls {
		if one.rewrite {
			bench.Rewrite(own.in[:one.size], own.fresh)
		}
		switch {
		case bytes <= flagBytes:
			c.meet(side)
		case one.traffic == oneWay:
			c.pass(side, i&1 == side, bytes)
		default:
			// Each core writes into the slot that it has last read, which is the quickest for it.
			for at := 0; at < bytes; at += limitPiece {
				n := min(limitPiece, bytes-at)
				shm.Copy(c.slots[slot][:n], own.in[at:])
				c.meet(side)
				slot ^= 1
				shm.Copy(own.out[at:], c.slots[slot][:n])
			}
		}
	}
}

// pass moves bytes one way through the ring, with the sender as far ahead as that allows. Each core counts the pieces
// that it has done. The direction changes on each call, so the sender writes into memory that it has just read.
func (c *cores) pass(side int, sends bool, bytes int) {
	own, other := &c.sides[side], &c.sides[1-side]
	step := own.step.Load()
	for at := 0; at < bytes; at += limitPiece {
		piece := c.ring[at%len(c.ring):][:min(limitPiece, bytes-at)]
		step++
		if sends {
			for at >= len(c.ring) && other.step.Load() < step-int64(len(c.ring)/limitPiece) {
			}
			shm.Copy(piece, own.in[at:])
		} else {
			for other.step.Load() < step {
			}
			shm.Copy(own.out[at:], piece)
		}
		own.step.Store(step)
	}
}

// flag returns the microseconds in which the cores pass a flag now. That tells which state the machine is in.
func (c *cores) flag() float64 {
	const passes = 400
	seconds, _, _ := c.run(cell{}, passes)
	return seconds / passes * 1e6
}
