//go:build !purego && !noasm

package reduce

// instructionSets needs no test of the CPU: Go requires NEON.
func instructionSets() []instructionSet {
	return []instructionSet{{name: "NEON", kernels: &kernelsNEON}}
}
