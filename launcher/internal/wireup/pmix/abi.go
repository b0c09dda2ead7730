package pmix

import (
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/dl"
)

// These are libpmix's types and numbers on 64-bit Linux, the same from version 3 to 6.

type status = int32

const (
	success      status = 0
	timedOut     status = -24
	notFound     status = -46
	notSupported status = -47
	duplicate    status = -53
	doneAlready  status = -157 // success, and no callback will follow
)

type dataType uint16

const (
	typeBool   dataType = 1
	typeString dataType = 3
	typeSize   dataType = 4
	typeInt    dataType = 6
	typeUint16 dataType = 13
	typeUint32 dataType = 14
	typeUint64 dataType = 15
	typeProc   dataType = 22
	typeInfo   dataType = 24
	typeBytes  dataType = 27
	typeArray  dataType = 39
	typeRank   dataType = 40
)

func (t dataType) isNumber() bool { return t >= typeSize && t <= typeUint64 }

const groupConstruct = 0

// proc is pmix_proc_t. A rank beyond the job's size is a wildcard.
type proc struct {
	namespace [256]byte
	rank      uint32
}

func newProc(namespace string, rank int) proc {
	p := proc{rank: uint32(rank)}
	copy(p.namespace[:len(p.namespace)-1], namespace)
	return p
}

func (p *proc) job() string { return unix.ByteSliceToString(p.namespace[:]) }

// info is pmix_info_t: a key and a typed value. Both architectures are little-endian, so a word holds any smaller number.
type info struct {
	key   [512]byte
	_     uint64 // flags
	kind  dataType
	value uintptr
	size  int // of a value of typeBytes
	_     uintptr
}

func newInfo(key string, kind dataType, value uintptr) info {
	i := info{kind: kind, value: value}
	copy(i.key[:], key)
	return i
}

func number(key string, kind dataType, value int) info { return newInfo(key, kind, uintptr(value)) }

func (i *info) name() string { return unix.ByteSliceToString(i.key[:]) }

func (i *info) pointer() *byte { return *(**byte)(unsafe.Pointer(&i.value)) }

// text returns a value of typeString.
func (i *info) text() string { return unix.BytePtrToString(i.pointer()) }

// isTrue reads a directive, which may be there with no value.
func (i *info) isTrue() bool { return i.kind != typeBool || byte(i.value) != 0 }

// named returns the entry with a key, or nil.
func named(infos []info, key string) *info {
	if i := slices.IndexFunc(infos, func(i info) bool { return i.name() == key }); i >= 0 {
		return &infos[i]
	}
	return nil
}

// published is pmix_pdata_t: who published a value, its key, and the value as an info holds it.
type published struct {
	owner proc
	key   [512]byte
	_     uint32
	kind  dataType
	value uintptr
	size  int
	_     uintptr
}

// app is pmix_app_t.
type app struct {
	command   *byte
	args, env **byte
	dir       *byte
	ranks     int32
	infos     *info
	infoCount int
}

// texts copies a list of C strings that ends with NULL.
func texts(list **byte) (copied []string) {
	for entry := list; entry != nil && *entry != nil; entry = (**byte)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		copied = append(copied, unix.BytePtrToString(*entry))
	}
	return copied
}

// dataArray is pmix_data_array_t.
type dataArray struct {
	kind     dataType
	count    int
	elements uintptr
}

// An arena holds C memory that is freed together.
type arena struct{ blocks []unsafe.Pointer }

// place copies values, which hold no Go pointers, to C memory. A zero follows them.
func place[T any](a *arena, values ...T) uintptr {
	var one T
	block := dl.C().Calloc(uintptr(len(values)+1), unsafe.Sizeof(one))
	copy(unsafe.Slice((*T)(block), len(values)), values)
	a.blocks = append(a.blocks, block)
	return uintptr(block)
}

func (a *arena) text(key, value string) info {
	return newInfo(key, typeString, place(a, []byte(value)...))
}

func array[T any](a *arena, key string, kind dataType, elements ...T) info {
	return newInfo(key, typeArray, place(a, dataArray{kind, len(elements), place(a, elements...)}))
}

func (a *arena) free() {
	for _, block := range a.blocks {
		dl.C().Free(block)
	}
	a.blocks = nil
}
