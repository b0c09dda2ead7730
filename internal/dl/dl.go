// Package dl loads C libraries at run time and calls their functions, without cgo.
// A program that imports it is linked dynamically against glibc.
package dl

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"
)

// A Library is a shared library. It stays loaded until the process ends.
type Library struct {
	path   string
	handle uintptr
}

// Open loads a library by path or by name, and keeps its symbols from other libraries.
func Open(path string) (Library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	return Library{path, handle}, err
}

// OpenGlobal loads a library whose plugins expect to find its symbols in the process.
func OpenGlobal(path string) (Library, error) {
	handle, err := purego.Dlopen(path, purego.RTLD_LAZY|purego.RTLD_GLOBAL)
	return Library{path, handle}, err
}

// Resolve finds the functions in the library. It fails at the first one that is missing and not optional.
func (l Library) Resolve(functions ...*Function) error {
	for _, f := range functions {
		address, err := purego.Dlsym(l.handle, f.Name)
		if err != nil && !f.Optional {
			return fmt.Errorf("%s lacks %s", l.path, f.Name)
		}
		f.address = address
	}
	return nil
}

// Bind resolves the function with the given name, and binds it as [Function.Bind] does.
func (l Library) Bind(name string, goFunction any) error {
	f := &Function{Name: name}
	if err := l.Resolve(f); err != nil {
		return err
	}
	f.Bind(goFunction)
	return nil
}

// A Function is an entry point of a library.
type Function struct {
	Name string
	// Parameters has a character for each parameter: p for a pointer, a digit for an integer of that many bytes, and h
	// for a struct that is passed by value. Tests compare it with the library's header.
	Parameters string
	// Optional says that some versions of the library lack the function.
	Optional bool

	address uintptr
}

// Found reports whether Resolve has found the function.
func (f *Function) Found() bool { return f.address != 0 }

// Call calls a function that takes only integers and pointers. It returns the whole result register, which the caller
// must cut to the size of the C type.
//
//go:uintptrescapes
func (f *Function) Call(args ...uintptr) uintptr {
	if len(args) != len(f.Parameters) {
		panic("dl: wrong number of arguments to " + f.Name)
	}
	result, _, _ := purego.SyscallN(f.address, args...)
	return result
}

// Bind makes the variable that goFunction points to call f. Such a call can pass strings and structs, but it is several
// times slower than Call.
func (f *Function) Bind(goFunction any) { purego.RegisterFunc(goFunction, f.address) }

// A Table lists the functions that a package needs from one library.
type Table []*Function

// Declare adds a function to the table.
func (t *Table) Declare(name, parameters string) *Function {
	f := &Function{Name: name, Parameters: parameters}
	*t = append(*t, f)
	return f
}

// CFunctions are functions of the C library. C has its own copy of the environment, which loaded libraries read and
// which child processes do not inherit.
type CFunctions struct {
	Calloc   func(count, size uintptr) unsafe.Pointer
	Free     func(block unsafe.Pointer)
	Setenv   func(name, value string, overwrite int32) int32
	Unsetenv func(name string) int32
}

// C returns the functions of the process's C library.
var C = sync.OnceValue(func() *CFunctions {
	c := new(CFunctions)
	for name, function := range map[string]any{"calloc": &c.Calloc, "free": &c.Free, "setenv": &c.Setenv, "unsetenv": &c.Unsetenv} {
		purego.RegisterLibFunc(function, purego.RTLD_DEFAULT, name)
	}
	return c
})
