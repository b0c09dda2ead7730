package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"math"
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
}

var errModuleClosed = errors.New("the module is closed")

// Load compiles PTX text, as `nvcc -ptx` or clang writes it. An error carries the compiler's messages.
func (d *Device) Load(ptx string) (*Module, error) {
	if err := d.usable(); err != nil {
		return nil, named("Load", err)
	}
	module, err := d.cuda.Load(ptx)
	if err != nil {
		return nil, named("Load", err)
	}
	return &Module{device: d, cuda: module, ptx: ptxComment.ReplaceAllString(ptx, " ")}, nil
}

// Close unloads the module and its kernels.
func (m *Module) Close() error {
	if m.closed.Swap(true) {
		return named("Close", errModuleClosed)
	}
	return named("Close", m.cuda.Close())
}

// A Kernel is an entry point of a Module.
type Kernel struct {
	module *Module
	name   string
	cuda   cuda.Kernel
	sizes  []int // of its parameters
}

// Kernel returns an entry point by its name in the PTX. Declare it extern "C" to keep the name that it has in C++.
func (m *Module) Kernel(name string) (*Kernel, error) {
	if m.closed.Load() {
		return nil, named("Kernel", errModuleClosed)
	}
	kernel, err := m.cuda.Kernel(name)
	if err != nil {
		return nil, named("Kernel", err)
	}
	sizes, err := parameterSizes(m.ptx, name)
	if err != nil {
		return nil, named("Kernel", err)
	}
	return &Kernel{module: m, name: name, cuda: kernel, sizes: sizes}, nil
}

var (
	ptxComment   = regexp.MustCompile(`//.*|/\*(?s:.*?)\*/`)
	ptxParameter = regexp.MustCompile(`\.[busf](8|16|32|64|128)\b[^\[]*(?:\[\s*(\d+)\s*\])?`)
)

// parameterSizes reads a kernel's declaration. The driver takes arguments on trust, and reads past a list that is
// too short.
func parameterSizes(ptx, name string) ([]int, error) {
	entry := regexp.MustCompile(`\.entry\s+` + regexp.QuoteMeta(name) + `(?:\s*\(([^)]*)\)|\s*[.{])`).FindStringSubmatch(ptx)
	if entry == nil {
		return nil, fmt.Errorf("the PTX has no .entry %s", name)
	}
	var sizes []int
	for _, declaration := range strings.Split(entry[1], ".param")[1:] {
		parameter := ptxParameter.FindStringSubmatch(declaration)
		if parameter == nil {
			return nil, fmt.Errorf("%s has a parameter that is neither a number nor bytes: %s", name, strings.TrimSpace(declaration))
		}
		bits, _ := strconv.Atoi(parameter[1])
		length, _ := strconv.Atoi(cmp.Or(parameter[2], "1"))
		sizes = append(sizes, bits/8*length)
	}
	return sizes, nil
}

// An Arg is an argument of a kernel: a Buffer, which arrives as a pointer to its first element, or a Value.
type Arg interface {
	argument() (value unsafe.Pointer, size int, err error)
}

func (r region) argument() (unsafe.Pointer, int, error) {
	return unsafe.Pointer(&r.start), sizeOf[cuda.Pointer](), r.usable()
}

type value[T any] struct{ v T }

// Value returns an argument that is passed by value. T holds no pointers. C's int is int32.
func Value[T any](v T) Arg { return value[T]{v} }

func (a value[T]) argument() (unsafe.Pointer, int, error) {
	_, err := call.TypeOf[T]()
	return unsafe.Pointer(&a.v), sizeOf[T](), err
}

// A Dim is the extent of a grid, in blocks, or of a block, in threads. A Y or Z of zero counts as one.
type Dim struct{ X, Y, Z int }

func (d Dim) extent() ([3]uint32, error) {
	x, y, z := d.X, cmp.Or(d.Y, 1), cmp.Or(d.Z, 1)
	if min(x, y, z) < 1 || max(x, y, z) > math.MaxInt32 {
		return [3]uint32{}, fmt.Errorf("%d×%d×%d is not the extent of a grid or a block", x, y, z)
	}
	return [3]uint32{uint32(x), uint32(y), uint32(z)}, nil
}

// Launch runs the kernel and waits for it. The arguments must match its parameters in number and size.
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
	if err := cmp.Or(gridErr, blockErr); err != nil {
		return err
	}
	if len(args) != len(k.sizes) {
		return fmt.Errorf("it takes %d arguments, not %d", len(k.sizes), len(args))
	}
	values := make([]unsafe.Pointer, len(args))
	for i, arg := range args {
		if arg == nil {
			return fmt.Errorf("argument %d is nil: a null pointer is the zero Buffer", i+1)
		}
		value, size, err := arg.argument()
		if err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
		if size != k.sizes[i] {
			return fmt.Errorf("argument %d has %d bytes, but its parameter has %d", i+1, size, k.sizes[i])
		}
		values[i] = value
	}
	stream := k.module.device.cuda.DefaultStream()
	stream.Launch(k.cuda, blocks, threads, values)
	return stream.Wait()
}
