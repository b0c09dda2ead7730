package wire

import "io/fs"

// Staging says how the files to stage are to be placed.
type Staging struct {
	// Origin is the launcher's directory, with links resolved. Together with the launcher's host it selects the working directory.
	Origin string
	Trees  []string // the names of the directories that are staged as a whole
}

// A File is one file to stage.
type File struct {
	Name   string // where it goes, below the ranks' directory
	Source string // its absolute path on the launcher's host
	Size   int64
	Mode   fs.FileMode
	Hash   string // SHA-256, in hex
	Stamp  Stamp
}

// MissingFiles holds the indexes of the staged files to send.
type MissingFiles struct{ Files []int }

// A FilePart is the next part of a missing file. The files come in the order of MissingFiles, and a part with no Data
// ends each.
type FilePart struct {
	Data []byte `wire:"bulk"`
}

// FindWrittenFiles asks whether ranks have written files beside the staged ones. It is a question, answered by WrittenFiles.
type FindWrittenFiles struct{}

// WrittenFiles says whether the working directory for staged files holds files that ranks wrote.
type WrittenFiles struct{ Found bool }
