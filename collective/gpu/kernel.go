package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/internal/cuda"
)

// A Module is PTX that the driver has compiled for a device.
type Module struct {
	device *Device
	cuda   *cuda.Module
	ptx    string
	closed atomic.Bool
	queued atomic.Int32 // launches that the driver has yet to be given
}

var errModuleClosed = errors.New("the module is closed")

// Load compiles PTX text, as `nvcc -ptx` or clang writes it. An error carries the compiler's messages.
func (d *Device) Load(ptx string) (*Module, error) {
	if err := d.usable(); err != nil {
		return nil, withCallName("Load", err)
	}
	module, err := d.cuda.Load(ptx)
	if err != nil {
		return nil, withCallName("Load", err)
	}
	return &Module{device: d, cuda: module, ptx: ptxComment.ReplaceAllString(ptx, " ")}, nil
}

// Close unloads the module and its kernels, none of which may be waiting on a stream.
func (m *Module) Close() error {
	if m.queued.Load() > 0 {
		return withCallName("Close", errors.New("a stream has one of the module's kernels queued; Wait for it first"))
	}
	wasClosed := m.closed.Swap(true)
	if wasClosed {
		return withCallName("Close", errModuleClosed)
	}
	return withCallName("Close", m.cuda.Close())
}

// A Kernel is an entry point of a Module.
type Kernel struct {
	module     *Module
	name       string
	cuda       cuda.Kernel
	parameters []parameter

	sharedBytes int
	queued      bool
	stream      *Stream // if queued
}

// On returns the kernel with a Launch that is queued behind the stream's work, and returns at once. An error that the
// driver finds comes from the stream's Wait.
func (k *Kernel) On(s *Stream) *Kernel {
	on := *k
	on.queued, on.stream = true, s
	return &on
}

// WithSharedMemory returns the kernel with a Launch that gives each block that many bytes of dynamic shared memory.
// It may be more than 48 KiB, up to the GPU's limit.
func (k *Kernel) WithSharedMemory(bytes int) *Kernel {
	with := *k
	with.sharedBytes = bytes
	return &with
}

// Kernel returns an entry point by its name in the PTX. Declare it extern "C" to keep the name that it has in C++.
func (m *Module) Kernel(name string) (*Kernel, error) {
	if m.closed.Load() {
		return nil, withCallName("Kernel", errModuleClosed)
	}
	kernel, err := m.cuda.Kernel(name)
	if err != nil {
		return nil, withCallName("Kernel", err)
	}
	parameters, err := parametersOf(m.ptx, name)
	if err != nil {
		return nil, withCallName("Kernel", err)
	}
	return &Kernel{module: m, name: name, cuda: kernel, parameters: parameters}, nil
}

var (
	ptxComment   = regexp.MustCompile(`//.*|/\*(?s:.*?)\*/`)
	ptxParameter = regexp.MustCompile(`\.([busf])(8|16|32|64|128)\b[^\[]*(?:\[\s*(\d+)\s*\])?`)
)

// A parameter is what a kernel declares, or what an argument supplies.
type parameter struct {
	size int
	kind parameterKind
}

type parameterKind string

const (
	integerKind parameterKind = "an integer or a pointer" // PTX declares both alike
	floatKind   parameterKind = "a floating-point number"
	bytesKind   parameterKind = "" // a struct, an array or untyped bits, of which only the size is known
)

func (p parameter) accepts(argument parameter) error {
	switch {
	case argument.size != p.size:
		return fmt.Errorf("has %d bytes, but its parameter has %d", argument.size, p.size)
	case argument.kind != p.kind && argument.kind != bytesKind && p.kind != bytesKind:
		return fmt.Errorf("is %s, but its parameter is %s", argument.kind, p.kind)
	}
	return nil
}

// parametersOf reads a kernel's declaration. The driver does not check arguments, and reads past the end of a list that
// is too short.
func parametersOf(ptx, name string) ([]parameter, error) {
	entry := regexp.MustCompile(`\.entry\s+` + regexp.QuoteMeta(name) + `(?:\s*\(([^)]*)\)|\s*[.{])`).FindStringSubmatch(ptx)
	if entry == nil {
		return nil, fmt.Errorf("the PTX has no .entry %s", name)
	}
	var parameters []parameter
	for _, declaration := range strings.Split(entry[1], ".param")[1:] {
		match := ptxParameter.FindStringSubmatch(declaration)
		if match == nil {
			return nil, fmt.Errorf("%s has a parameter that is neither a number nor bytes: %s", name, strings.TrimSpace(declaration))
		}
		bits, _ := strconv.Atoi(match[2])
		length, _ := strconv.Atoi(cmp.Or(match[3], "1"))
		p := parameter{size: bits / 8 * length}
		switch letter := match[1]; {
		case length > 1:
		case letter == "f" && bits >= 32: // Go holds a 16-bit float in an integer
			p.kind = floatKind
		case letter == "u" || letter == "s":
			p.kind = integerKind
		}
		parameters = append(parameters, p)
	}
	return parameters, nil
}

// An Arg is an argument of a kernel: a Buffer, which arrives as a pointer to its first element, or a Value.
type Arg interface {
	argument() (value unsafe.Pointer, supplied parameter, err error)
	buffer() region // empty for a Value
}

func (r region) buffer() region { return r }
func (value[T]) buffer() region { return region{} }

func (r region) argument() (unsafe.Pointer, parameter, error) {
	return unsafe.Pointer(&r.start), parameter{sizeOf[cuda.Pointer](), integerKind}, r.usable()
}

type value[T any] struct{ v T }

// Value returns an argument that is passed by value. T holds no pointers. C's int is int32.
func Value[T any](v T) Arg { return value[T]{v} }

func (a value[T]) argument() (unsafe.Pointer, parameter, error) {
	p := parameter{size: sizeOf[T]()}
	switch zero := reflect.Zero(reflect.TypeFor[T]()); {
	case zero.CanFloat():
		p.kind = floatKind
	case zero.CanInt() || zero.CanUint():
		p.kind = integerKind
	}
	_, err := call.TypeOf[T]()
	return unsafe.Pointer(&a.v), p, err
}

// A Dim is the extent of a grid, in blocks, or of a block, in threads. A Y or Z of zero counts as one.
type Dim struct{ X, Y, Z int }

func (d Dim) extent() ([3]uint32, error) {
	x, y, z := d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)
	if min(x, y, z) < 0 || max(x, y, z) > math.MaxInt32 {
		return [3]uint32{}, fmt.Errorf("%d×%d×%d is not the extent of a grid or a block", x, y, z)
	}
	return [3]uint32{uint32(x), uint32(y), uint32(z)}, nil
}

// Launch runs the kernel and, unless it is [Kernel.On] a stream, waits for it. The arguments must match its parameters in
// number and size, and be floats where those are. A grid whose X is zero has nothing to do.
// After a kernel makes a bad access, CUDA fails every call for the rest of the process's life.
func (k *Kernel) Launch(grid, block Dim, args ...Arg) error {
	if err := k.launch(grid, block, args); err != nil {
		return fmt.Errorf("gpu.Launch: %s: %w", k.name, err)
	}
	return nil
}

func (k *Kernel) launch(grid, block Dim, args []Arg) error {
	if k.module.closed.Load() {
		return errModuleClosed
	}
	blocks, gridErr := grid.extent()
	threads, blockErr := block.extent()
	values, argsErr := k.valuesOf(args)
	switch err := cmp.Or(gridErr, blockErr, argsErr); {
	case err != nil:
		return err
	case k.sharedBytes < 0 || k.sharedBytes > math.MaxInt32:
		return fmt.Errorf("%d bytes is not a size of shared memory", k.sharedBytes)
	case grid.X == 0:
		return nil
	case block.X == 0:
		return errors.New("a block needs at least one thread")
	}
	kernel := k.cuda.WithSharedMemory(k.sharedBytes)
	if !k.queued {
		stream := k.module.device.cuda.DefaultStream()
		stream.Launch(kernel, blocks, threads, values)
		return stream.Wait()
	}
	k.module.queued.Add(1)
	err := k.stream.checkAndSubmit(buffersAmong(args), func(stream *cuda.Stream) {
		stream.Launch(kernel, blocks, threads, values)
		k.module.queued.Add(-1)
	})
	if err != nil {
		k.module.queued.Add(-1)
	}
	return err
}

func buffersAmong(args []Arg) (buffers []region) {
	for _, arg := range args {
		if r := arg.buffer(); r.owner != nil {
			buffers = append(buffers, r)
		}
	}
	return buffers
}

func (k *Kernel) valuesOf(args []Arg) ([]unsafe.Pointer, error) {
	if len(args) != len(k.parameters) {
		return nil, fmt.Errorf("it takes %d arguments, not %d", len(k.parameters), len(args))
	}
	values := make([]unsafe.Pointer, len(args))
	for i, arg := range args {
		if arg == nil {
			return nil, fmt.Errorf("argument %d is nil: a null pointer is the zero Buffer", i+1)
		}
		value, supplied, err := arg.argument()
		if err != nil {
			return nil, fmt.Errorf("argument %d: %w", i+1, err)
		}
		if err := k.parameters[i].accepts(supplied); err != nil {
			return nil, fmt.Errorf("argument %d %w", i+1, err)
		}
		values[i] = value
	}
	return values, nil
}
