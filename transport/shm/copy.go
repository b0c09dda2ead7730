package shm

import "golang.org/x/sys/cpu"

// stringCopyFrom is the size from which a string instruction makes up for the time that it takes to start.
const stringCopyFrom = 2 << 10

// hasStringCopy says that the CPU has a fast instruction for a whole copy. That writes whole cache lines without
// fetching them first, where a loop of stores must get each line from the CPU that has last read it.
var hasStringCopy = cpu.X86.HasERMS

// Copy is copy for buffers that do not overlap, of which one is shared with another CPU. On AMD's CPUs, for which Go
// uses a loop, it is up to four times as fast.
func Copy(dst, src []byte) int {
	if len(src) < stringCopyFrom { // this much is inlined
		return copy(dst, src)
	}
	return copyLong(dst, src)
}
