package wire

import "path/filepath"

// Staging describes the files that a host is to have. It does not list them: the agent asks for the parts of the
// listing that it lacks, and then for the files.
type Staging struct {
	// ID is the same only for jobs of one sweep that stage the same files.
	ID string
	// Origin is the launcher's directory, with links resolved. Together with the launcher's host it selects the working directory.
	Origin     string
	Trees      []string // the names of the directories that are staged as a whole
	Logs       []string // the names of files that are left out because a gorun's output goes to them
	Sync       bool     // the files that are marked Synced are all that the directory has
	HasProgram bool     // a rank executes one of the files
	Listing    []Blob
	// Samples holds a few files from each path and file system that files are staged from.
	Samples [][]Sample
	// InPlace says that an earlier job with this ID has found that the host sees the launcher's own files.
	InPlace bool
	// PeerKey is the secret with which the job's agents prove themselves to each other.
	PeerKey string
}

// Below returns where a program's Dir lies among the staged files, if it does. Only --sync sends a whole directory, and so
// lets ranks start further down. top is the launcher's directory.
func (s *Staging) Below(top, dir string) (name string, ok bool) {
	if dir == "" {
		return ".", true
	}
	name, err := filepath.Rel(top, dir)
	return name, s.Sync && err == nil && filepath.IsLocal(name)
}

// A File is one file to stage.
type File struct {
	Name       string // where it goes, below the ranks' directory
	Source     string // its absolute path on the launcher's host
	Blob              // zero for a symbolic link
	Link       string // the target, if it is a symbolic link
	Executable bool
	Synced     bool // --sync has chosen it
}

// A Blob is the content of a file, or a part of the listing.
type Blob struct {
	Hash string // SHA-256, in hex
	Size int64
}

// A Sample lets a host tell whether it shares a file with the launcher.
type Sample struct {
	Source string
	Stamp  Stamp
	Below  bool // it lies below the launcher's directory
}

// WantBlobs asks the launcher, or another agent, for the bytes of these blobs, less the first Skip. FileParts bring them.
type WantBlobs struct {
	Blobs []Blob
	Skip  int64
}

// A FilePart holds the next bytes that were asked for, all of one blob. One with no Data says that the sender cannot go on.
type FilePart struct {
	Data []byte `wire:"bulk"`
}

// JoinChain offers to pass files on to the next host, unless Invitation is empty. The launcher answers with Upstream.
type JoinChain struct{ Invitation string }

// Upstream holds the invitation of the agent from which to get files. If it is empty, the launcher sends them.
type Upstream struct{ Invitation string }

// StagingProgress counts the bytes that an agent has come to expect, and has received, since its last such message.
type StagingProgress struct{ Expected, Received int64 }

// FindWrittenFiles asks whether ranks have written files beside the staged ones, other than at the paths in Except.
// It is a question, answered by WrittenFiles.
type FindWrittenFiles struct{ Except []string }

// WrittenFiles says whether the working directory for staged files holds files that ranks wrote.
type WrittenFiles struct{ Found bool }
