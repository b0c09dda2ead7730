// Package cuda binds the part of NVIDIA's driver API that gorun uses. It loads libcuda.so.1 when first asked for a
// device, so building needs neither a toolkit nor cgo.
package cuda

import (
	"errors"
	"fmt"
	"sync"

	"github.com/gorun-hpc/gorun/internal/dl"
)

// library is the driver. Plain libcuda.so may be the toolkit's stub.
const library = "libcuda.so.1"

// ErrNoDevice says that this process has no GPU: there is no driver, or it shows none.
var ErrNoDevice = errors.New("no CUDA device")

// A function is an entry point of the driver that returns a CUresult.
type function struct{ *dl.Function }

var functions dl.Table

// declare takes the exact name of a symbol, because one with a missing or extra _v2 still resolves, to another ABI.
func declare(name, parameters string) function { return function{functions.Declare(name, parameters)} }

// declareOptional declares a function that older or smaller drivers lack. Calling it there fails with ErrNotSupported.
func declareOptional(name, parameters string) function {
	f := declare(name, parameters)
	f.Optional = true
	return f
}

var (
	cuInit           = declare("cuInit", "4")
	cuGetErrorName   = declare("cuGetErrorName", "4p")
	cuGetErrorString = declare("cuGetErrorString", "4p")

	cuDeviceGetCount = declare("cuDeviceGetCount", "p")
	cuDeviceGet      = declare("cuDeviceGet", "p4")
	cuDeviceGetName  = declare("cuDeviceGetName", "p44")
	cuDeviceGetUuid  = declare("cuDeviceGetUuid_v2", "p4")

	cuDevicePrimaryCtxRetain  = declare("cuDevicePrimaryCtxRetain", "p4")
	cuDevicePrimaryCtxRelease = declare("cuDevicePrimaryCtxRelease_v2", "4")
	cuCtxPushCurrent          = declare("cuCtxPushCurrent_v2", "p")
	cuCtxPopCurrent           = declare("cuCtxPopCurrent_v2", "p")

	cuMemAlloc             = declare("cuMemAlloc_v2", "p8")
	cuMemFree              = declare("cuMemFree_v2", "8")
	cuMemHostRegister      = declareOptional("cuMemHostRegister_v2", "p84")
	cuMemHostUnregister    = declareOptional("cuMemHostUnregister", "p")
	cuMemHostAlloc         = declare("cuMemHostAlloc", "p84")
	cuMemFreeHost          = declare("cuMemFreeHost", "p")
	cuPointerGetAttributes = declare("cuPointerGetAttributes", "4pp8")

	cuMemcpyHtoD      = declare("cuMemcpyHtoD_v2", "8p8")
	cuMemcpyDtoH      = declare("cuMemcpyDtoH_v2", "p88")
	cuMemcpyHtoDAsync = declare("cuMemcpyHtoDAsync_v2", "8p8p")
	cuMemcpyDtoHAsync = declare("cuMemcpyDtoHAsync_v2", "p88p")
	cuMemcpyDtoDAsync = declare("cuMemcpyDtoDAsync_v2", "888p")
	cuMemsetD8Async   = declare("cuMemsetD8Async", "818p")

	cuStreamCreateWithPriority = declare("cuStreamCreateWithPriority", "p44")
	cuStreamDestroy            = declare("cuStreamDestroy_v2", "p")
	cuStreamSynchronize        = declare("cuStreamSynchronize", "p")
	cuStreamQuery              = declare("cuStreamQuery", "p")
	cuStreamGetCtx             = declare("cuStreamGetCtx", "pp")
	cuStreamWaitEvent          = declare("cuStreamWaitEvent", "pp4")

	cuEventCreate      = declare("cuEventCreate", "p4")
	cuEventDestroy     = declare("cuEventDestroy_v2", "p")
	cuEventRecord      = declare("cuEventRecord", "pp")
	cuEventSynchronize = declare("cuEventSynchronize", "p")

	cuModuleLoadDataEx  = declare("cuModuleLoadDataEx", "pp4pp")
	cuModuleGetFunction = declare("cuModuleGetFunction", "ppp")
	cuModuleUnload      = declare("cuModuleUnload", "p")
	cuFuncSetAttribute  = declare("cuFuncSetAttribute", "p44")
	cuLaunchKernel      = declare("cuLaunchKernel", "p4444444ppp")

	cuIpcGetMemHandle   = declare("cuIpcGetMemHandle", "p8")
	cuIpcOpenMemHandle  = declare("cuIpcOpenMemHandle_v2", "ph4")
	cuIpcCloseMemHandle = declare("cuIpcCloseMemHandle", "8")
)

// Constants of cuda.h.
const (
	streamNonBlocking       = 1
	streamPerThread         = 2
	eventDisableTiming      = 2
	hostRegisterPortable    = 1
	hostAllocPortable       = 1
	funcMaxDynamicShared    = 8
	ipcLazyEnablePeerAccess = 1
	jitErrorLog             = 5
	jitErrorLogSize         = 6
	pointerMemoryType       = 2
	pointerOrdinal          = 9
	pointerRangeStart       = 11
	pointerRangeSize        = 12
	memoryTypeDevice        = 2
)

// These need more than integers in registers: one takes a struct by value, and the others give back C strings.
var (
	openHandle func(memory *Pointer, handle Handle, flags uint32) Result
	errorTexts [2]func(r Result, text **byte) Result
)

var start = sync.OnceValue(func() error { return load(library) })

func load(path string) error {
	lib, err := dl.Open(path)
	if err != nil {
		return fmt.Errorf("%w: NVIDIA's driver is not installed, or not on the library path (%w)", ErrNoDevice, err)
	}
	if err := lib.Resolve(functions...); err != nil {
		return fmt.Errorf("%w: install NVIDIA's driver for CUDA 11.4 or later", err)
	}
	cuIpcOpenMemHandle.Bind(&openHandle)
	cuGetErrorName.Bind(&errorTexts[0])
	cuGetErrorString.Bind(&errorTexts[1])

	err = cuInit.call(0)
	if errors.Is(err, errNoDevice) || errors.Is(err, errStubLibrary) {
		return fmt.Errorf("%w: %w", ErrNoDevice, err)
	}
	return err
}

// call runs a function that needs no context.
//
//go:uintptrescapes
func (f function) call(args ...uintptr) error {
	if !f.Found() {
		return f.failure(ErrNotSupported)
	}
	return f.failure(Result(f.Call(args...)))
}

func (f function) failure(r Result) error {
	if r == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", f.Name, r)
}
