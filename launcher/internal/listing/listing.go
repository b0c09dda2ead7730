// Package listing encodes the list of a job's staged files, in parts. A host keeps the parts from launch to launch, and
// is sent only those that have changed.
package listing

import (
	"crypto/sha256"
	"encoding/hex"
	"hash/crc32"
	"iter"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// filesPerPart is the mean length of a part of the listing.
const filesPerPart = 128

// A file's record has these fields, and a zero byte ends each.
const (
	fieldName   = iota
	fieldSource // empty for a file below the launcher's directory
	fieldLink
	fieldHash
	fieldSize
	fieldFlags
	fields
)

const flagExecutable, flagSynced = "x", "s"

// A Part lists some files that are next to each other in the order of their names.
type Part struct{ Hash, Data string }

// Encode cuts a sorted list into parts. Where a part ends depends only on the name of its last file, so adding,
// changing or deleting a file leaves the other parts as they were. dir is the launcher's directory.
func Encode(files []wire.File, dir string) (parts []Part) {
	var part []byte
	prefix := strings.TrimSuffix(dir, "/") + "/"
	for i, f := range files {
		record := [fields]string{fieldName: f.Name, fieldLink: f.Link, fieldHash: f.Hash, fieldSize: strconv.FormatInt(f.Size, 10)}
		if name, below := strings.CutPrefix(f.Source, prefix); !below || name != f.Name {
			record[fieldSource] = f.Source
		}
		if f.Executable {
			record[fieldFlags] += flagExecutable
		}
		if f.Synced {
			record[fieldFlags] += flagSynced
		}
		start := len(part)
		for _, field := range record {
			part = append(append(part, field...), 0)
		}
		if crc32.ChecksumIEEE(part[start:start+len(f.Name)])%filesPerPart == 0 || i == len(files)-1 {
			hash := sha256.Sum256(part)
			parts, part = append(parts, Part{hex.EncodeToString(hash[:]), string(part)}), part[:0]
		}
	}
	return parts
}

// Files yields the part's files, each with its index. It leaves Source empty for those below the launcher's directory.
func (p Part) Files() iter.Seq2[int, wire.File] {
	return func(yield func(int, wire.File) bool) {
		for index, rest := 0, p.Data; rest != ""; index++ {
			var record [fields]string
			for i := range record {
				record[i], rest, _ = strings.Cut(rest, "\x00")
			}
			size, _ := strconv.ParseInt(record[fieldSize], 10, 64)
			f := wire.File{
				Name: record[fieldName], Source: record[fieldSource], Link: record[fieldLink],
				Blob:       wire.Blob{Hash: record[fieldHash], Size: size},
				Executable: strings.Contains(record[fieldFlags], flagExecutable),
				Synced:     strings.Contains(record[fieldFlags], flagSynced),
			}
			if !yield(index, f) {
				return
			}
		}
	}
}

// SourceOf returns the path on the launcher's host of a file from a listing. dir is the launcher's directory.
func SourceOf(f wire.File, dir string) string {
	if f.Source != "" {
		return f.Source
	}
	return filepath.Join(dir, f.Name)
}
