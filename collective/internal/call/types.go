// Package call describes and checks the arguments of the library's calls, on the host and on a GPU alike.
package call

import (
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"sync"

	"github.com/gorun-hpc/gorun/internal/reduce"
)

// A Type identifies an element type by its layout, so that programs which name it differently still agree.
// Its low byte is a reduce.Type. If that is Opaque, the rest is a hash of the layout.
type Type uint32

// Number returns the numeric type, or reduce.Opaque.
func (t Type) Number() reduce.Type { return reduce.Type(t) }

func (t Type) String() string {
	if t.Number() == reduce.Opaque {
		return fmt.Sprintf("a type with layout %06x", uint32(t>>8))
	}
	return t.Number().String()
}

type checkedType struct {
	code Type
	err  error
}

var opaqueTypes sync.Map // reflect.Type to *checkedType

// TypeOf returns the code of T, or an error if a T cannot be sent. It allocates only the first time.
func TypeOf[T any]() (Type, error) {
	if number := reduce.TypeOf[T](); number != reduce.Opaque {
		return Type(number), nil
	}
	return opaqueType(reflect.TypeFor[T]())
}

// An Element stands for an element type. It is cheap to make and to compare.
type Element interface {
	// Describe returns the type's code and its size in bytes.
	Describe() (Type, int, error)
}

// ElementOf returns the Element for T.
func ElementOf[T any]() Element { return (*element[T])(nil) }

type element[T any] struct{}

func (*element[T]) Describe() (Type, int, error) {
	code, err := TypeOf[T]()
	return code, int(reflect.TypeFor[T]().Size()), err
}

func opaqueType(t reflect.Type) (Type, error) {
	known, ok := opaqueTypes.Load(t)
	if !ok {
		v, hash := new(checkedType), fnv.New32a()
		if withPointers := describe(hash, t); withPointers != nil {
			v.err = Invalidf("elements of type %v cannot be sent, because %v holds pointers, which mean nothing to another rank; encode them as bytes", t, withPointers)
		} else if t.Size() == 0 {
			v.err = Invalidf("elements of type %v cannot be sent, because they have no size; send an empty []byte", t)
		}
		v.code = Type(hash.Sum32() << 8)
		known, _ = opaqueTypes.LoadOrStore(t, v)
	}
	v := known.(*checkedType)
	return v.code, v.err
}

// describe writes out the layout of t. It returns the first part of t that holds a pointer, or nil.
func describe(w io.Writer, t reflect.Type) reflect.Type {
	_, _ = fmt.Fprint(w, t.Kind(), t.Size(), ";")
	switch kind := t.Kind(); {
	case kind == reflect.Array:
		return describe(w, t.Elem())
	case kind == reflect.Struct:
		for field := range t.Fields() {
			if withPointers := describe(w, field.Type); withPointers != nil {
				return withPointers
			}
		}
	case kind > reflect.Complex128:
		return t
	}
	return nil
}
