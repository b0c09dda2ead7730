package wire

import "io/fs"

// ListResults asks for the files at or below Path that gorun has not staged. A relative Path starts from Dir or, if that
// is empty, from the ranks' default directory. It is a question, answered by Results.
type ListResults struct{ Dir, Path string }

// Results lists what a host has at a path.
type Results struct {
	Path    string // where that is on the host; empty if there is nothing
	Top     Stamp  // of what is at Path
	Files   []Result
	Now     int64  // the host's clock, in Unix nanoseconds
	Problem string // why some files may be missing from the list
}

// A Result is a regular file or a symbolic link.
type Result struct {
	Name  string // below the path, or "." if the path is the file
	Mode  fs.FileMode
	Link  string // the target, if it is a link
	Stamp Stamp
}

// ReadResult asks for a part of a file that Results has listed. It is a question, answered by ResultPart.
type ReadResult struct {
	Path           string
	Stamp          Stamp
	Offset, Length int64
}

// A ResultPart holds all the bytes that were asked for, or the reason why it does not.
type ResultPart struct {
	Data    []byte `wire:"bulk"`
	Problem string
}
