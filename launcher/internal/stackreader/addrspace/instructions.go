package addrspace

import (
	"bytes"
	"encoding/binary"
)

// maxScannedCode is how much of a function is scanned for tail calls.
const maxScannedCode = 64 << 10

// The amd64 instructions that are decoded. Each is followed by a 32-bit offset from the instruction's end.
const (
	callDirect, jumpDirect         = "\xe8", "\xe9"
	callThroughGOT, jumpThroughGOT = "\xff\x15", "\xff\x25"
)

// callTarget returns the function that the instruction before a return address calls.
// It returns 0 if that cannot be told, as for a call through a function pointer.
func (s *Space) callTarget(arch *Arch, returnAddress uint64) uint64 {
	if arch == &AMD64 {
		return s.branchTarget(returnAddress, callDirect, callThroughGOT)
	}
	const branchWithLink = 0x25 // in the top six bits; the rest is an offset in instructions
	instruction := uint32(s.memory.Int(returnAddress - 4))
	if s.memory.Err() != nil || instruction>>26 != branchWithLink {
		return 0
	}
	return returnAddress - 4 + uint64(int32(instruction<<6)>>4)
}

// branchTarget returns the destination of the amd64 instruction that ends at end, or 0 if it has neither opcode.
func (s *Space) branchTarget(end uint64, direct, throughGOT string) uint64 {
	code := s.memory.Bytes(end-6, 6)
	target := end + uint64(int32(binary.LittleEndian.Uint32(code[2:])))
	switch {
	case string(code[:2]) == throughGOT:
		target = s.memory.Word(target)
	case string(code[1:2]) == direct:
		target = s.skipPLT(target)
	default:
		target = 0
	}
	if s.memory.Err() != nil || !s.mappingAt(target).executable {
		return 0
	}
	return target
}

// skipPLT returns the function in another library that a linkage stub jumps to. Any other address is returned as it is.
func (s *Space) skipPLT(address uint64) uint64 {
	const stubSize, endBranch, boundPrefix = 11, "\xf3\x0f\x1e\xfa", "\xf2"
	code := bytes.TrimPrefix(bytes.TrimPrefix(s.memory.Bytes(address, stubSize), []byte(endBranch)), []byte(boundPrefix))
	if !bytes.HasPrefix(code, []byte(jumpThroughGOT)) {
		return address
	}
	end := address + uint64(stubSize-len(code)) + 6
	return s.memory.Word(end + uint64(int32(binary.LittleEndian.Uint32(code[2:]))))
}

// leadsTo reports whether the amd64 function at start contains address, or has a tail call to the function that does.
func (s *Space) leadsTo(start, address uint64) bool {
	wanted, _ := s.functionAt(address)
	if start == wanted {
		return true
	}
	_, size := s.functionAt(start)
	for end := start + 5; wanted != 0 && end <= start+min(size, maxScannedCode); end++ {
		if s.branchTarget(end, jumpDirect, jumpThroughGOT) == wanted {
			return true
		}
	}
	return false
}
