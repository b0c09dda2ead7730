package python

import (
	"encoding/binary"
	"hash"
	"strings"

	"github.com/gorun-hpc/gorun/launcher/internal/stack"
)

const (
	maxText      = 4 << 10
	maxLineTable = 1 << 20
	maxLocals    = 256
)

// frames follows the calls of a thread state outwards, and adds their local variables to a checksum. consistent is false if the
// stack changed while it was read.
func (in *Interpreter) frames(state uint64, limit int, variables hash.Hash) (frames []stack.Frame, consistent bool) {
	l, mem := &in.layout, in.memory
	at := mem.Word(state + l.Frame)
	if at != 0 && (l.Minor == 11 || l.Minor == 12) {
		at = mem.Word(at + l.CurrentFrame)
	}
	consistent = true
	for seen := map[uint64]bool{}; at != 0; at = mem.Word(at + l.Caller) {
		if len(frames) == limit {
			return frames, true
		}
		if seen[at] || len(seen) > 4*limit {
			return nil, false
		}
		seen[at] = true
		status := mem.Bytes(at+l.Status, 1)[0]
		consistent = l.mayBeOutermost(status)
		if l.Minor >= 12 && status >= firstInternalOwner {
			continue
		}
		frame, ok := in.frame(at)
		if !ok {
			return nil, false
		}
		variables.Write(in.locals(at))
		if frame.File != "__init__" { // a stub through which the interpreter calls a constructor
			frames = append(frames, frame)
		}
	}
	return frames, consistent
}

// locals returns the addresses of the objects that a frame's local variables name.
func (in *Interpreter) locals(at uint64) []byte {
	l, mem := &in.layout, in.memory
	names := mem.Word(mem.Word(at+l.Code)&^3 + l.LocalNames)
	return mem.Bytes(at+l.Locals, 8*int(min(mem.Word(names+objectLength), maxLocals)))
}

// mayBeOutermost reports whether a frame with this status can be a thread's first. A frame that has returned or yielded has no
// caller either, so a chain that ends in one is incomplete.
func (l *layout) mayBeOutermost(status byte) bool {
	const executing, ownedByThread = 0, 0
	switch l.Minor {
	case 10:
		return status == executing
	case 11:
		return status == ownedByThread
	}
	return status >= firstInternalOwner
}

func (in *Interpreter) frame(at uint64) (frame stack.Frame, ok bool) {
	l, mem := &in.layout, in.memory
	code := mem.Word(at+l.Code) &^ 3 // 3.14 keeps flags in a reference
	if mem.Word(code+objectType) != in.codeType {
		return frame, false
	}
	lines := mem.Word(code + l.Lines)
	size := mem.Word(lines + objectLength)
	if size > maxLineTable {
		size = 0
	}
	table, first := mem.Bytes(lines+bytesData, int(size)), mem.Int(code+l.FirstLine)
	if l.Minor == 10 {
		frame.Line = lineByPairs(table, first, mem.Int(at+l.Instruction))
	} else {
		instruction := int(mem.Word(at+l.Instruction)-code-l.Bytecode) / 2
		if instruction < -1 || instruction > int(mem.Word(code+objectLength)) {
			return frame, false
		}
		frame.Line = lineByLocations(table, first, instruction)
	}
	frame.Language = stack.Python
	frame.Function, frame.File = in.readString(mem.Word(code+l.Name)), in.readString(mem.Word(code+l.File))
	return frame, frame.Function != ""
}

// readString returns the text of a str object, or "" if it does not have the compact form.
func (in *Interpreter) readString(object uint64) string {
	const compact, ascii = 1 << 5, 1 << 6
	state, length := in.memory.Int(object+stringState), int(min(in.memory.Word(object+objectLength), maxText))
	width := state >> 2 & 7
	switch {
	case state&compact == 0 || width != 1 && width != 2 && width != 4:
		return ""
	case state&ascii != 0:
		return string(in.memory.Bytes(object+in.layout.ASCIIData, length))
	}
	var text strings.Builder
	for data := in.memory.Bytes(object+in.layout.WideData, length*width); len(data) > 0; data = data[width:] {
		var character [4]byte
		copy(character[:], data[:width])
		text.WriteRune(rune(binary.LittleEndian.Uint32(character[:])))
	}
	return text.String()
}
