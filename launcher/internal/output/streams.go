package output

import (
	"io"
	"os"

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
		if file, ok := stream.(*os.File); ok && s.Terminal == nil && term.IsTerminal(int(file.Fd())) {
			s.Terminal = file
		}
	}
	isTerminal := func(stream any) bool {
		file, ok := stream.(*os.File)
		return ok && s.Terminal != nil && term.IsTerminal(int(file.Fd()))
	}
	_, isFile := stdout.(*os.File)
	s.Shared = isFile && samePlace(stdout, stderr) && !discards(stdout)
	s.OnTerminal.Stdin, s.OnTerminal.Stdout = isTerminal(stdin), isTerminal(stdout)
	s.OnTerminal.Stderr = isTerminal(stderr) && (s.Shared || !s.OnTerminal.Stdout)
	return s
}

func isRegularFile(w io.Writer) bool {
	file, ok := w.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode().IsRegular()
}

// IsNullDevice reports whether a file is /dev/null.
func IsNullDevice(file *os.File) bool {
	info, err := file.Stat()
	null, _ := os.Stat(os.DevNull)
	return err == nil && os.SameFile(info, null)
}
