package wire

// MaxSetupPrograms is the largest number of programs that every host is sent in Setup, and examines at once. In a job
// with more, each host is sent only its own, in QueryCode and in Start, so that the messages do not grow as programs
// times hosts.
const MaxSetupPrograms = 16

// QueryCode asks a host to describe its present copies of these programs. It is a question, answered by Code.
type QueryCode struct {
	Programs    []Program
	WithModules bool // as in Setup
}

// QueryModules asks a host to describe its present copies of these Python modules. It is a question, answered by Code.
type QueryModules struct{ Names []CodeName }

// Code describes a host's copies of some programs.
type Code struct {
	Files []CodeFile
	// Places has an entry for each word that leads to Python with editable installs, or to a script that changes sys.path.
	Places []ScriptPlaces
	// Modules holds the files that those import or run, if the launcher has asked for them.
	Modules []CodeFile
	// MissingEnvironments holds the directories of the active Python environments that the host lacks.
	MissingEnvironments []string
	// NoDir says that the host lacks the launcher's directory, so that ranks with no Dir start elsewhere.
	NoDir bool
	// Problem is why the first of the programs that cannot run cannot. It is set only by a host whose Setup had no programs.
	Problem Problem
	// NameInHome is then a word of a command that names a file in the directory where they start instead, if one does.
	NameInHome string
}

// A CodeName is a file as a command line names it. It means the same on every host.
type CodeName struct {
	Dir  string // the Program's
	Name string
}

// A CodeFile is one host's copy of a script or a program.
type CodeFile struct {
	CodeName
	Path  string // where it is on that host
	Stamp Stamp
	Hash  string // empty for a large file, which is read only on request
	// ImportDirs holds, for a script, the stamps of the directories in its PYTHONPATH.
	ImportDirs []Stamp
}

// ScriptPlaces lists where else than beside it, or in PYTHONPATH, a script may find the user's modules.
type ScriptPlaces struct {
	CodeName
	Places []ImportPlace
}

// An ImportPlace is one host's copy of an editable install, or of a directory that a script adds to sys.path.
type ImportPlace struct {
	Key   string // equal on all hosts, even if Path is not
	Path  string // the names of its modules start with this
	Stamp Stamp
}

// A Stamp identifies a file in one state, without reading it.
type Stamp struct {
	Size, ModTime, ChangeTime int64
	Inode                     uint64
	// Device identifies a local file system and its machine. It is empty for one that machines may share,
	// since each of them gives that a device number of its own.
	Device string
}

// ReadHash asks for the hash of a large file. It is a question, answered by FileHash.
type ReadHash struct{ File CodeFile }

// FileHash is empty if the file cannot be read, or has changed since it was examined.
type FileHash struct{ Hash string }
