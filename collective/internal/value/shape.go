package value

import (
	"fmt"
	"hash/fnv"
	"io"
	"reflect"
	"sync"
)

// A shape sums up what a type says about the memory that its values take.
type shape struct {
	digest    uint64 // the same for types that differ only in their names
	expansion int    // the most memory that decoding allocates for one encoded byte
	fixed     bool   // it holds no interface, so all its values are made of the same types
}

var shapes sync.Map // reflect.Type to shape

func shapeOf[T any]() shape {
	t := reflect.TypeFor[T]()
	if known, ok := shapes.Load(t); ok {
		return known.(shape)
	}
	hash := fnv.New64a()
	s := shapeBuilder{text: hash, seen: map[reflect.Type]int{}, expansion: 1}
	top, _ := pointee(t) // there is only one value at the top, so outer pointers do not matter
	s.visit(top)
	found := shape{hash.Sum64(), s.expansion, !s.hasInterface}
	shapes.Store(t, found)
	return found
}

// pointee returns what t finally points to, and the total size of the values that the pointers lead through.
func pointee(t reflect.Type) (_ reflect.Type, bytes int) {
	for seen := map[reflect.Type]bool{}; t.Kind() == reflect.Pointer && !seen[t]; t = t.Elem() {
		seen[t], bytes = true, bytes+int(t.Elem().Size())
	}
	return t, bytes
}

// A shapeBuilder visits each type that gob can reach from the top one. Every element, entry and pointee costs gob at least a byte.
type shapeBuilder struct {
	text         io.Writer
	seen         map[reflect.Type]int
	expansion    int
	hasInterface bool
}

func (s *shapeBuilder) visit(t reflect.Type) {
	if number, again := s.seen[t]; again {
		_, _ = fmt.Fprintf(s.text, "#%d ", number)
		return
	}
	s.hasInterface = s.hasInterface || t.Kind() == reflect.Interface
	_, _ = fmt.Fprintf(s.text, "%v %d(", t.Kind(), t.Size())
	if t.Kind() > reflect.Complex128 && !encodesItself(t) {
		s.seen[t] = len(s.seen)
		s.visitParts(t)
	}
	_, _ = fmt.Fprint(s.text, ")")
}

func (s *shapeBuilder) visitParts(t reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		s.allocated(t.Elem())
	case reflect.Map:
		s.allocated(t.Key())
		s.allocated(t.Elem())
	case reflect.Array:
		s.visit(t.Elem())
	case reflect.Struct:
		for field := range t.Fields() {
			if field.IsExported() {
				_, _ = fmt.Fprint(s.text, field.Name, ":")
				s.visit(field.Type)
			}
		}
	}
}

func (s *shapeBuilder) allocated(t reflect.Type) {
	_, behind := pointee(t)
	s.expansion = max(s.expansion, int(t.Size())+behind)
	s.visit(t)
}
