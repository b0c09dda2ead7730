// Package nccl binds the part of NVIDIA's NCCL that gorun uses. It loads libnccl.so.2 when asked to, so building needs
// neither NCCL nor cgo.
package nccl

import (
	"fmt"
	"math"
	"sync"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/dl"
)

const (
	library = "libnccl.so.2"
	// oldestVersion is 2.26.2. From 2.19 until then, a non-blocking call can crash on a thread that has used another
	// communicator. Before 2.19, a call that is in progress can be aborted only from its own thread.
	oldestVersion = 22602
)

// A function is an entry point of NCCL.
type function struct{ *dl.Function }

var functions dl.Table

func declare(name, parameters string) function { return function{functions.Declare(name, parameters)} }

var (
	ncclGetVersion     = declare("ncclGetVersion", "p")
	ncclGetErrorString = declare("ncclGetErrorString", "4")
	ncclGetLastError   = declare("ncclGetLastError", "p")

	ncclGetUniqueID        = declare("ncclGetUniqueId", "p")
	ncclCommInitRankConfig = declare("ncclCommInitRankConfig", "p4h4p")
	ncclCommGetAsyncError  = declare("ncclCommGetAsyncError", "pp")
	ncclCommFinalize       = declare("ncclCommFinalize", "p")
	ncclCommDestroy        = declare("ncclCommDestroy", "p")
	ncclCommAbort          = declare("ncclCommAbort", "p")

	ncclBroadcast     = declare("ncclBroadcast", "pp844pp")
	ncclReduce        = declare("ncclReduce", "pp8444pp")
	ncclAllReduce     = declare("ncclAllReduce", "pp844pp")
	ncclReduceScatter = declare("ncclReduceScatter", "pp844pp")
	ncclAllGather     = declare("ncclAllGather", "pp84pp")
	ncclSend          = declare("ncclSend", "p844pp")
	ncclRecv          = declare("ncclRecv", "p844pp")
	ncclGroupStart    = declare("ncclGroupStart", "")
	ncclGroupEnd      = declare("ncclGroupEnd", "")
)

// These need more than integers in registers: one takes a struct by value, and the others give back C strings.
var (
	initRank    func(comm *uintptr, ranks int32, id ID, rank int32, config *config) result
	errorString func(r result) string
	lastError   func(comm uintptr) string
)

// A result is an ncclResult_t.
type result int32

const (
	success    result = 0
	inProgress result = 7
)

// A config is ncclConfig_t as it is in configVersion. Later versions use defaults for the fields that it lacks.
type config struct {
	size           uint64
	magic, version uint32
	blocking       int32
	padding        int32
}

const (
	configVersion = 21400
	configMagic   = 0xcafebeef
	configUnset   = math.MinInt32
)

func nonBlocking() *config {
	return &config{size: uint64(unsafe.Sizeof(config{})), magic: configMagic, version: configVersion, padding: configUnset}
}

// A Version is one of NCCL's releases.
type Version int32

func (v Version) String() string {
	if v < 10000 { // up to 2.8
		return fmt.Sprintf("%d.%d.%d", v/1000, v/100%10, v%100)
	}
	return fmt.Sprintf("%d.%d.%d", v/10000, v/100%100, v%100)
}

var loaded = sync.OnceValues(func() (Version, error) { return load(library) })

// Load loads NCCL, the first time it is called. Nothing else in the package may be used unless it succeeds.
func Load() (Version, error) { return loaded() }

func load(path string) (Version, error) {
	lib, err := dl.Open(path)
	if err != nil {
		return 0, fmt.Errorf("NCCL is not installed, or its folder is not in LD_LIBRARY_PATH (%w)", err)
	}
	// The version is checked first, because it explains why a function is missing.
	var version Version
	err = lib.Resolve(functions...)
	if ncclGetVersion.Found() && (ncclGetVersion.call(uintptr(unsafe.Pointer(&version))) != success || version < oldestVersion) {
		return 0, fmt.Errorf("NCCL %v is too old: install %v or later", version, Version(oldestVersion))
	}
	if err != nil {
		return 0, fmt.Errorf("%w: install NCCL %v or later", err, Version(oldestVersion))
	}
	ncclCommInitRankConfig.Bind(&initRank)
	ncclGetErrorString.Bind(&errorString)
	ncclGetLastError.Bind(&lastError)
	return version, nil
}

//go:uintptrescapes
func (f function) call(args ...uintptr) result { return result(f.Call(args...)) }

// run calls a function whose work may go on after it returns.
//
//go:uintptrescapes
func (f function) run(args ...uintptr) error { return f.call(args...).failure(f.Name) }

func (r result) failure(what string) error {
	if r == success || r == inProgress {
		return nil
	}
	if detail := lastError(0); detail != "" {
		return fmt.Errorf("%s: %s: %s", what, errorString(r), detail)
	}
	return fmt.Errorf("%s: %s", what, errorString(r))
}
