//go:build !purego && !noasm

package reduce

import "golang.org/x/sys/cpu"

// instructionSets returns those that this CPU has, best first. GODEBUG=cpu.avx512f=off or cpu.avx2=off removes one.
func instructionSets() []instructionSet {
	var sets []instructionSet
	if cpu.X86.HasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512BW && cpu.X86.HasAVX512DQ && cpu.X86.HasAVX512VL {
		sets = append(sets, instructionSet{"AVX-512", &kernelsAVX512, moversAVX512})
	}
	// Package cpu does not report F16C, which is older than AVX2 and part of the same level, x86-64-v3.
	if cpu.X86.HasAVX2 && cpu.X86.HasFMA {
		sets = append(sets, instructionSet{"AVX2", &kernelsAVX2, moversAVX2})
	}
	return sets
}
