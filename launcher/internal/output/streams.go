package output

import (
	"io"
	"os"
	"reflect"

	"golang.org/x/term"
)

// Streams says where a job's standard streams lead.
type Streams struct {
	// Terminal is the first of the streams that is a terminal, or nil. OnTerminal says which are to be one for the ranks.
	Terminal   *os.File
	OnTerminal struct{ Stdin, Stdout, Stderr bool }
	// Shared says that standard output and standard error are one file, pipe or terminal, which someone may read.
	Shared bool
}

// Locate finds out where the streams lead.
func Locate(stdin io.Reader, stdout, stderr io.Writer) Streams {
	var s Streams
	for _, stream := range []any{stdin, stdout, stderr} {
		if s.Terminal == nil && IsTerminal(stream) {
			s.Terminal = stream.(*os.File)
		}
	}
	_, isFile := stdout.(*os.File)
	s.Shared = isFile && samePlace(stdout, stderr) && !discards(stdout)
	if s.Terminal != nil {
		s.OnTerminal.Stdin, s.OnTerminal.Stdout = IsTerminal(stdin), IsTerminal(stdout)
		s.OnTerminal.Stderr = IsTerminal(stderr) && (s.Shared || !s.OnTerminal.Stdout)
	}
	return s
}

// IsTerminal reports whether a reader or a writer is a terminal.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func samePlace(a, b io.Writer) bool {
	_, isFileA := a.(*os.File)
	_, isFileB := b.(*os.File)
	if !isFileA || !isFileB {
		// Writers that can't be compared may be one, and then must not be called at once.
		return reflect.TypeOf(a) == reflect.TypeOf(b) && (!reflect.ValueOf(a).Comparable() || a == b)
	}
	return os.SameFile(infoOf(a), infoOf(b))
}

// TerminalSize returns the size of the terminal that w is, if it is one.
func TerminalSize(w io.Writer) (columns, rows int, ok bool) {
	file, ok := w.(*os.File)
	if !ok {
		return 0, 0, false
	}
	columns, rows, err := term.GetSize(int(file.Fd()))
	return columns, rows, err == nil
}

// infoOf describes the file that a reader or a writer is. It returns nil for any other, or if that fails.
func infoOf(stream any) (info os.FileInfo) {
	if file, ok := stream.(*os.File); ok {
		info, _ = file.Stat()
	}
	return info
}

func isRegularFile(w io.Writer) bool {
	info := infoOf(w)
	return info != nil && info.Mode().IsRegular()
}

// IsNullDevice reports whether a reader or a writer is /dev/null.
func IsNullDevice(stream any) bool {
	null, _ := os.Stat(os.DevNull)
	return os.SameFile(infoOf(stream), null)
}

// discards reports whether w throws away what it is given.
func discards(w io.Writer) bool { return w == io.Discard || IsNullDevice(w) }
