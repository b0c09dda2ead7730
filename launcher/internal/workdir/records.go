package workdir

import (
	"bufio"
	"encoding/binary"
	"encoding/gob"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/listing"
)

// records hold every staged file once: in a sealed part, or else in staged. After an edit nearly all parts of a large tree
// stay sealed, and their files cost one system call each.
//
// On disk, staged comes first, in gob because names need not be UTF-8. Each part follows, as three strings with their lengths.
type records struct {
	staged list
	sealed []sealedPart
}

// A sealedPart is a part of the launcher's listing, all of whose files have been put in place.
type sealedPart struct {
	listing.Part
	states string // stateSize bytes for each file
}

// stateSize is the length of a state's four numbers, and of a byte for Foreign.
const stateSize = 4*8 + 1

func (s state) append(to []byte) []byte {
	for _, n := range [...]uint64{uint64(s.Size), uint64(s.ModTime), uint64(s.ChangeTime), s.Inode} {
		to = binary.LittleEndian.AppendUint64(to, n)
	}
	return to
}

// stateAt returns what is recorded of the part's file with an index. A damaged record matches no file.
func (p sealedPart) stateAt(index int) (_ state, foreign bool) {
	if len(p.states) < (index+1)*stateSize {
		return state{}, true
	}
	data := []byte(p.states[index*stateSize:][:stateSize-1])
	number := func(i int) uint64 { return binary.LittleEndian.Uint64(data[8*i:]) }
	return state{int64(number(0)), int64(number(1)), int64(number(2)), number(3)}, p.states[(index+1)*stateSize-1] != 0
}

// isIntact reports whether all the part's files below top are unchanged. It keeps a directory open while it looks at the
// files there, which spares the kernel the way to each.
func (p sealedPart) isIntact(top string) bool {
	openDir, fd := "", -1
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	for i, f := range p.Files() {
		dir, name := filepath.Split(f.Name)
		if fd < 0 || dir != openDir {
			_ = unix.Close(fd)
			openDir = dir
			fd, _ = unix.Open(top+"/"+dir, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		}
		err := unix.Fstatat(fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
		if recorded, _ := p.stateAt(i); err != nil || recorded != (state{stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano(), stat.Ino}) {
			return false
		}
	}
	return true
}

// seal moves a part's files out of staged.
func (r *records) seal(part listing.Part) {
	var states []byte
	for _, f := range part.Files() {
		foreign := byte(0)
		if r.staged[f.Name].Foreign {
			foreign = 1
		}
		states = append(r.staged[f.Name].State.append(states), foreign)
		delete(r.staged, f.Name)
	}
	r.sealed = append(r.sealed, sealedPart{part, string(states)})
}

// unseal puts a part's files in staged. The caller removes the part.
func (r *records) unseal(part sealedPart) {
	for i, f := range part.Files() {
		known := entryOf(f)
		known.State, known.Foreign = part.stateAt(i)
		r.staged[f.Name] = known
	}
}

func (r *records) unsealAll() {
	for _, part := range r.sealed {
		r.unseal(part)
	}
	r.sealed = nil
}

func (r records) count() int {
	n := len(r.staged)
	for _, part := range r.sealed {
		n += len(part.states) / stateSize
	}
	return n
}

// readRecords leaves out whatever it cannot read. Those files then count as the ranks', which loses nothing.
func readRecords(path string) records {
	data := readString(path)
	r, reader := records{staged: list{}}, strings.NewReader(data)
	if gob.NewDecoder(reader).Decode(&r.staged) != nil {
		return records{staged: list{}}
	}
	for {
		var part sealedPart
		for _, field := range []*string{&part.Hash, &part.Data, &part.states} {
			length, err := binary.ReadUvarint(reader)
			if err != nil || length > uint64(reader.Len()) {
				return r
			}
			*field = data[len(data)-reader.Len():][:length]
			_, _ = reader.Seek(int64(length), io.SeekCurrent)
		}
		r.sealed = append(r.sealed, part)
	}
}

// readString returns a file's content, or as much as it can read. Unlike os.ReadFile with a conversion, it holds it only once.
func readString(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	var content strings.Builder
	if info, err := file.Stat(); err == nil {
		content.Grow(int(info.Size()))
	}
	_, _ = io.Copy(&content, file)
	return content.String()
}

func (r records) write(path string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	w := bufio.NewWriterSize(file, 64<<10)
	if err := gob.NewEncoder(w).Encode(r.staged); err != nil {
		return err
	}
	for _, part := range r.sealed {
		for _, field := range []string{part.Hash, part.Data, part.states} {
			_, _ = w.Write(binary.AppendUvarint(w.AvailableBuffer(), uint64(len(field))))
			_, _ = w.WriteString(field)
		}
	}
	if err := w.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
