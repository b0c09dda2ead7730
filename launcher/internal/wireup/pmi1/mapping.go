package pmi1

import (
	"fmt"
	"slices"
)

// mappingKey is the key under which a launcher says which ranks share a host. Its value has the form
// (vector,(firstHost,hosts,ranksOnEach),...), and the blocks repeat until every rank is placed.
const mappingKey = "PMI_process_mapping"

type block struct{ first, hosts, ranks int }

// formatMapping describes the host of each rank. It relies on repetition only to fit, as Intel MPI does not repeat.
func formatMapping(hostOf []int) string {
	if whole := formatBlocks(hostOf); len(whole) <= maxSupplied {
		return whole
	}
	return formatBlocks(hostOf[:period(hostOf)])
}

// formatSeparate describes a job that has one rank on each host.
func formatSeparate(size int) string { return fmt.Sprintf("(vector,(0,%d,1))", size) }

func formatBlocks(hostOf []int) string {
	var blocks []block
	for start, end := 0, 0; start < len(hostOf); start = end {
		for end < len(hostOf) && hostOf[end] == hostOf[start] {
			end++
		}
		next := block{hostOf[start], 1, end - start}
		if last := len(blocks) - 1; last >= 0 && blocks[last].ranks == next.ranks && blocks[last].first+blocks[last].hosts == next.first {
			blocks[last].hosts++
		} else {
			blocks = append(blocks, next)
		}
	}
	text := []byte("(vector")
	for _, b := range blocks {
		text = fmt.Appendf(text, ",(%d,%d,%d)", b.first, b.hosts, b.ranks)
	}
	return string(text) + ")"
}

// period returns the length of the shortest prefix whose repetition gives s. A comparison ends at once unless
// it starts at a rank of the first host.
func period(s []int) int {
	for length := 1; length < len(s); length++ {
		if slices.Equal(s[length:], s[:len(s)-length]) {
			return length
		}
	}
	return len(s)
}
