//go:build !purego && !noasm

package main

import "golang.org/x/sys/cpu"

func init() {
	if cpu.X86.HasAVX2 {
		sumDifferences, shorten = sumDifferencesAVX2, shortenAVX2
	}
}

//go:noescape
func sumDifferencesAVX2(a, b []float64, squared bool) (sums square)

//go:noescape
func shortenAVX2(row, onward []float64, toPivot float64)
