package output

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"sync"
)

// maxOpenFiles keeps a large job within the descriptor limit.
const maxOpenFiles = 256

// rankFiles holds a file for each rank, with both of its streams.
type rankFiles struct {
	dir string

	mu    sync.Mutex
	lines []lineState
	open  map[int]*os.File
}

func createRankFiles(dir string, ranks int) (*rankFiles, error) {
	f := &rankFiles{dir: dir, lines: make([]lineState, ranks), open: map[int]*os.File{}}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	for rank := range ranks {
		if err := os.WriteFile(f.path(rank), nil, 0o666); err != nil {
			return nil, err
		}
	}
	return f, nil
}

// path pads the number so that a listing is in rank order.
func (f *rankFiles) path(rank int) string {
	return filepath.Join(f.dir, fmt.Sprintf("rank.%0*d.log", len(strconv.Itoa(len(f.lines)-1)), rank))
}

func (f *rankFiles) write(p piece, mark []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	rank := p.source.rank
	file := f.open[rank]
	if file == nil {
		if len(f.open) == maxOpenFiles {
			if err := f.close(); err != nil {
				return err
			}
		}
		var err error
		if file, err = os.OpenFile(f.path(rank), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666); err != nil {
			return err
		}
		f.open[rank] = file
	}
	_, err := file.Write(f.lines[rank].append(nil, p.source, mark, p.data))
	return err
}

func (f *rankFiles) close() (err error) {
	for _, file := range f.open {
		err = errors.Join(err, file.Close())
	}
	clear(f.open)
	return err
}
