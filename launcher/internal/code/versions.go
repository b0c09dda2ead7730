package code

import (
	"cmp"
	"fmt"
	"sync"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// Versions returns a string for each copy of a file, and equal strings for copies with equal content.
//
// It calls readHash, with the index of a copy, only where stamps and sizes leave that open, and then once for
// each distinct file, all at the same time. It stores the hashes that it learns in copies.
func Versions(copies []*wire.CodeFile, readHash func(i int) string) []string {
	stamps := commonStamps(copies)
	hashes := map[wire.Stamp]string{}
	first := map[wire.Stamp]int{}
	filesOfSize := map[int64]int{}
	for i, stamp := range stamps {
		if _, seen := first[stamp]; !seen {
			first[stamp] = i
			filesOfSize[stamp.Size]++
		}
		if copies[i].Hash != "" {
			hashes[stamp] = copies[i].Hash
		}
	}

	var reading sync.WaitGroup
	for stamp, i := range first {
		if hashes[stamp] == "" && filesOfSize[stamp.Size] > 1 {
			reading.Go(func() { copies[i].Hash = readHash(i) })
		}
	}
	reading.Wait()

	versions := make([]string, len(copies))
	for i, file := range copies {
		if file.Hash == "" {
			file.Hash = cmp.Or(hashes[stamps[i]], copies[first[stamps[i]]].Hash)
		}
		versions[i] = file.Hash
		if file.Hash == "" {
			versions[i] = fmt.Sprint(stamps[i])
		}
	}
	return versions
}

// commonStamps returns the copies' stamps, changed so that those of one file are equal. See SameFile.
func commonStamps(copies []*wire.CodeFile) []wire.Stamp {
	shared := map[wire.Stamp]bool{}
	for _, file := range copies {
		shared[file.Stamp] = file.Stamp.Device == ""
	}
	stamps := make([]wire.Stamp, len(copies))
	for i, file := range copies {
		stamps[i] = file.Stamp
		stamps[i].Device = ""
		if !shared[stamps[i]] {
			stamps[i] = file.Stamp
		}
	}
	return stamps
}
