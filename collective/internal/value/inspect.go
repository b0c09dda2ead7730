package value

import (
	"bytes"
	"encoding"
	"encoding/gob"
	"fmt"
	"math"
	"reflect"
	"sync"
)

// maxDepth bounds nesting, which gob would follow until the stack overflows.
const maxDepth = 100_000

var errCycle = fmt.Errorf("it points to itself, or is nested more than %d deep", maxDepth)

// An inspector walks a value before gob encodes it. It adds up the memory that decoding will allocate, writes a patch
// for what gob would change, and returns an error for what gob would lose and no patch can restore.
//
// It also moves long slices of numbers to the patch (see numbers.go). So each visit returns a substitute that gob must
// encode in place of what was visited, or noSubstitute.
type inspector struct {
	remaining int // of the Limit
	patch     patchWriter
	pinned    bool // the part that is being visited may have no substitute
}

// noSubstitute is the zero Value.
var noSubstitute reflect.Value

func (in *inspector) allocate(count int, size uintptr) error {
	if size != 0 && count > in.remaining/int(size) {
		return ErrTooLarge
	}
	in.remaining -= count * int(size)
	return nil
}

// visitPart visits v, which is the given part of the value that is being visited.
func (in *inspector) visitPart(p part, v reflect.Value) (reflect.Value, error) {
	if len(in.patch.path) == maxDepth {
		return noSubstitute, errCycle
	}
	in.patch.enter(p)
	wasPinned := in.pinned
	substitute, err := in.visit(v, p.op)
	if err != nil {
		return noSubstitute, err
	}
	in.pinned = wasPinned
	return substitute, in.patch.leave()
}

// visit is given the op of the step that led to v. Gob copies a shared part each time it meets it, and so does visit.
func (in *inspector) visit(v reflect.Value, from op) (reflect.Value, error) {
	t := v.Type()
	if encodesItself(t) {
		return noSubstitute, checkPromotedEncoder(v)
	}
	switch v.Kind() {
	case reflect.Float32, reflect.Float64:
		in.patchZero(complex(v.Float(), 0))
	case reflect.Complex64, reflect.Complex128:
		in.patchZero(v.Complex())
	case reflect.String:
		return noSubstitute, in.allocate(v.Len(), 1)
	case reflect.Pointer, reflect.Interface:
		return in.visitReference(v)
	case reflect.Slice, reflect.Array:
		return in.visitElements(v)
	case reflect.Map:
		if v.IsNil() && from != enterField { // gob leaves out a nil field, but turns any other nil map into an empty one
			in.patch.write(step{Op: setNil})
		}
		return in.visitEntries(v)
	case reflect.Struct:
		return in.visitFields(v)
	}
	return noSubstitute, nil
}

// patchZero keeps the sign of a zero, which gob drops by leaving out the field.
func (in *inspector) patchZero(c complex128) {
	if c == 0 && (math.Signbit(real(c)) || math.Signbit(imag(c))) {
		in.patch.write(step{Op: setZero, NegativeReal: math.Signbit(real(c)), NegativeImag: math.Signbit(imag(c))})
	}
}

func (in *inspector) visitReference(v reflect.Value) (reflect.Value, error) {
	if v.IsNil() {
		return noSubstitute, nil
	}
	target := v.Elem()
	if err := in.allocate(1, target.Type().Size()); err != nil {
		return noSubstitute, err
	}
	if v.Kind() == reflect.Interface {
		if err := checkRegistration(target.Type()); err != nil {
			return noSubstitute, err
		}
		return in.visitPart(part{op: enterInterface}, target)
	}
	if (target.Kind() != reflect.Struct || encodesItself(target.Type())) && target.IsZero() { // gob may leave it out
		in.patch.write(step{Op: setPointer})
	}
	inner, err := in.visitPart(part{op: enterPointer}, target)
	if !inner.IsValid() {
		return noSubstitute, err
	}
	pointer := reflect.New(target.Type())
	pointer.Elem().Set(inner)
	return pointer.Convert(v.Type()), err
}

func (in *inspector) visitElements(v reflect.Value) (substitute reflect.Value, _ error) {
	element := v.Type().Elem()
	if v.Kind() == reflect.Slice {
		if err := in.allocate(v.Len(), element.Size()); err != nil {
			return noSubstitute, err
		}
		if v.Len() == 0 && !v.IsNil() {
			in.patch.write(step{Op: setEmpty})
		}
	}
	if element.Kind() <= reflect.Complex128 { // numbers in a list arrive unchanged
		if in.pinned || !isLongNumbers(v) {
			return noSubstitute, nil
		}
		in.patch.writeNumbers(v)
		return v.Slice(0, 1), nil
	}
	for i := range v.Len() {
		inner, err := in.visitPart(part{op: enterElement, index: i}, v.Index(i))
		if err != nil {
			return noSubstitute, err
		}
		if inner.IsValid() {
			if !substitute.IsValid() {
				substitute = copyOf(v)
			}
			substitute.Index(i).Set(inner)
		}
	}
	return substitute, nil
}

func (in *inspector) visitEntries(v reflect.Value) (substitute reflect.Value, _ error) {
	if err := in.allocate(v.Len(), v.Type().Key().Size()+v.Type().Elem().Size()); err != nil {
		return noSubstitute, err
	}
	in.pinned = in.pinned || !isPlainKey(v.Type().Key())
	for entries := v.MapRange(); entries.Next(); {
		key := entries.Key()
		if _, err := in.visitPart(part{op: enterKey}, key); err != nil {
			return noSubstitute, err
		}
		inner, err := in.visitPart(part{op: enterEntry, value: key}, entries.Value())
		if err != nil {
			return noSubstitute, err
		}
		if inner.IsValid() {
			if !substitute.IsValid() {
				substitute = copyOf(v)
			}
			substitute.SetMapIndex(key, inner)
		}
	}
	return substitute, nil
}

func (in *inspector) visitFields(v reflect.Value) (substitute reflect.Value, err error) {
	in.pinned = in.pinned || encodesInPlace(v.Type())
	for i := 0; i < v.NumField() && err == nil; i++ {
		var inner reflect.Value
		switch field := v.Field(i); {
		case !field.CanInterface():
			err = checkUnsent(v, i, "is not exported")
		case !isSent(field):
			err = checkUnsent(v, i, "is a "+field.Kind().String())
		default:
			inner, err = in.visitPart(part{op: enterField, index: i, value: v}, field)
		}
		if inner.IsValid() {
			if !substitute.IsValid() {
				substitute = copyOf(v)
			}
			substitute.Field(i).Set(inner)
		}
	}
	return substitute, err
}

// isSent reports whether gob sends a field of a struct.
func isSent(field reflect.Value) bool {
	return field.CanInterface() && field.Kind() != reflect.Func && field.Kind() != reflect.Chan
}

// wouldLose reports whether leaving out a field of the struct v would lose data. The state of a lock is not data.
func wouldLose(v reflect.Value, index int) bool {
	field := v.Type().Field(index)
	isLock := field.Type == reflect.TypeFor[sync.Mutex]() || field.Type == reflect.TypeFor[sync.RWMutex]()
	return field.Name != "_" && field.Tag.Get("collective") != "local" && !isLock && !v.Field(index).IsZero()
}

// checkUnsent refuses a field of the struct v that gob does not send, for the given reason, if it holds data.
func checkUnsent(v reflect.Value, index int, why string) error {
	if !wouldLose(v, index) {
		return nil
	}
	return fmt.Errorf("the field %v.%s is set, but %s and so cannot be sent; to leave it behind, give it the tag `collective:\"local\"`",
		v.Type(), v.Type().Field(index).Name, why)
}

var selfEncoders sync.Map // reflect.Type to bool

// encodesItself reports whether gob calls a method of t's instead of looking inside it.
func encodesItself(t reflect.Type) bool {
	if t.PkgPath() == "" && t.Kind() != reflect.Struct { // only named types and structs that embed one have methods
		return false
	}
	known, ok := selfEncoders.Load(t)
	if !ok {
		known = encodingOf(reflect.PointerTo(t)) != nil
		selfEncoders.Store(t, known)
	}
	return known.(bool)
}

// encodingOf returns the interface of t's through which gob would encode it, or nil.
func encodingOf(t reflect.Type) reflect.Type {
	for _, method := range []reflect.Type{reflect.TypeFor[gob.GobEncoder](), reflect.TypeFor[encoding.BinaryMarshaler]()} {
		if t.Implements(method) {
			return method
		}
	}
	return nil
}

// checkPromotedEncoder refuses a struct that encodes itself only because it embeds a type that does, such as time.Time,
// if it has other fields that are set. The embedded type's method knows nothing of those.
func checkPromotedEncoder(v reflect.Value) error {
	if v.Kind() != reflect.Struct {
		return nil
	}
	for i := range v.NumField() {
		if !v.Type().Field(i).Anonymous {
			continue
		}
		embedded := reflect.Indirect(readableField(v, i))
		if !embedded.IsValid() || !encodesItself(embedded.Type()) {
			continue
		}
		lost := checkFieldsBeside(v, i)
		if lost == nil { // the embedded type may have got its method in the same way
			lost = checkPromotedEncoder(embedded)
		}
		if lost != nil && bytes.Equal(selfEncoding(v), selfEncoding(embedded)) {
			return lost
		}
	}
	return nil
}

// checkFieldsBeside returns an error if the struct v holds data outside one of its embedded fields.
func checkFieldsBeside(v reflect.Value, embedded int) error {
	for other := range v.NumField() {
		if other != embedded && wouldLose(v, other) {
			return fmt.Errorf("%v embeds %v, whose encoding leaves out the field %s; give the embedded field a name",
				v.Type(), v.Type().Field(embedded).Type, v.Type().Field(other).Name)
		}
	}
	return nil
}

// readableField returns a field of the struct v, or a copy of it, whose methods can be called even if it is not exported.
func readableField(v reflect.Value, index int) reflect.Value {
	if field := v.Field(index); field.CanInterface() {
		return field
	}
	addressable := reflect.New(v.Type()).Elem()
	addressable.Set(v)
	field := addressable.Field(index)
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Elem()
}

// selfEncoding returns what a value that encodes itself gives to gob. If that fails, gob reports the error later.
func selfEncoding(v reflect.Value) (encoded []byte) {
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	switch encoder := pointer.Interface().(type) {
	case gob.GobEncoder:
		encoded, _ = encoder.GobEncode()
	case encoding.BinaryMarshaler:
		encoded, _ = encoder.MarshalBinary()
	}
	return encoded
}

var registered sync.Map // the reflect.Types that have passed checkRegistration

// checkRegistration refuses a T inside an interface if it was registered as a *T, or the other way round.
// Gob would deliver the type that was registered. Its registry is private, so this sends an example and sees what arrives.
func checkRegistration(t reflect.Type) error {
	if _, ok := registered.Load(t); ok {
		return nil
	}
	example := reflect.Zero(t)
	if t.Kind() == reflect.Pointer {
		example = reflect.New(t.Elem())
	}
	var stream bytes.Buffer
	var arrived box[any]
	err := gob.NewEncoder(&stream).Encode(box[any]{example.Interface()})
	if err == nil {
		err = gob.NewDecoder(&stream).Decode(&arrived)
	}
	if err != nil { // the example proves nothing, and gob reports any problem with the real value
		return nil //nolint:nilerr // see above
	}
	if got := reflect.TypeOf(arrived.Value); got != t {
		return fmt.Errorf("an interface holds a %v, which would arrive as a %v; give gob.Register a %v", t, got, t)
	}
	registered.Store(t, true)
	return nil
}
