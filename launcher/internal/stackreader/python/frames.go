package python

import (
	"encoding/binary"
	"strings"
)

const (
	maxText      = 4 << 10
	maxLineTable = 1 << 20
)

// frames follows a thread's calls outwards.
func (in *Interpreter) frames(state uint64, limit int) (frames []Frame, whole bool) {
	l, v := &in.layout, in.memory
	at := v.Word(state + l.Frame)
	if at != 0 && (l.Minor == 11 || l.Minor == 12) {
		at = v.Word(at + l.CurrentFrame)
	}
	whole = true
	for seen := map[uint64]bool{}; at != 0; at = v.Word(at + l.Caller) {
		if len(frames) == limit {
			return frames, true
		}
		if seen[at] || len(seen) > 4*limit {
			return nil, false
		}
		seen[at] = true
		status := v.Bytes(at+l.Status, 1)[0]
		whole = l.mayBeOutermost(status)
		if l.Minor >= 12 && status >= firstInternalOwner {
			continue
		}
		frame, ok := in.frame(at)
		if !ok {
			return nil, false
		}
		if frame.File != "__init__" { // a stub through which the interpreter calls a constructor
			frames = append(frames, frame)
		}
	}
	return frames, whole
}

// mayBeOutermost tells a thread's first frame from one that has returned or yielded, which has no caller either.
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

func (in *Interpreter) frame(at uint64) (frame Frame, ok bool) {
	l, v := &in.layout, in.memory
	code := v.Word(at+l.Code) &^ 3 // 3.14 keeps flags in a reference
	if v.Word(code+objectType) != in.codeType {
		return frame, false
	}
	lines := v.Word(code + l.Lines)
	size := v.Word(lines + objectLength)
	if size > maxLineTable {
		size = 0
	}
	table, first := v.Bytes(lines+bytesData, int(size)), v.Int(code+l.FirstLine)
	if l.Minor == 10 {
		frame.Line = lineByPairs(table, first, v.Int(at+l.Instruction))
	} else {
		instruction := int(v.Word(at+l.Instruction)-code-l.Bytecode) / 2
		if instruction < -1 || instruction > int(v.Word(code+objectLength)) {
			return frame, false
		}
		frame.Line = lineByLocations(table, first, instruction)
	}
	frame.Function, frame.File = in.readString(v.Word(code+l.Name)), in.readString(v.Word(code+l.File))
	return frame, frame.Function != ""
}

// readString returns a str, or "" if it is not a plain one.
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
