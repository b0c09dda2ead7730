package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"regexp"

	"codeberg.org/sbinet/npyio/npy"
	"codeberg.org/sbinet/npyio/npy/float16"
	"github.com/google/renameio/v2"
	"gonum.org/v1/gonum/mat"

	"github.com/gorun-hpc/gorun/collective"
)

// maxHeader is NumPy's own limit. The library would allocate whatever length a file claims.
const maxHeader = 10000

// numberType matches the element types that are read. Its last digit is the size in bytes.
var numberType = regexp.MustCompile(`^'[<>|=]?([iu][1248]|f[248])'$`)

func readMatrix(path string) (matrix, error) {
	file, err := os.Open(path)
	if err != nil {
		return matrix{}, err
	}
	defer file.Close()
	m, err := decode(bufio.NewReader(file))
	if err != nil {
		return matrix{}, fmt.Errorf("%s: %w", path, err)
	}
	return m, nil
}

func decode(file *bufio.Reader) (m matrix, err error) {
	start, err := file.Peek(12)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return m, err
	case err != nil || [6]byte(start) != npy.Magic:
		return m, errors.New("not a NumPy array file: write one with numpy.save")
	case start[6] == 2 && binary.LittleEndian.Uint32(start[8:]) > maxHeader:
		return m, fmt.Errorf("the header is longer than %d bytes", maxHeader)
	}

	// The library panics on some damaged headers, and on data that ends within a value.
	damage := errors.New("the header is damaged")
	defer func() {
		if recover() != nil {
			err = damage
		}
	}()
	rest := &io.LimitedReader{R: file, N: math.MaxInt64}
	reader, err := npy.NewReader(rest)
	if err != nil {
		return m, fmt.Errorf("%w: %w", damage, err)
	}
	header := reader.Header.Descr
	kind := numberType.FindStringSubmatch(header.Type)
	if kind == nil {
		return m, fmt.Errorf("the elements are %.60s, but must be integers or floats of up to 64 bits", header.Type)
	}
	if len(header.Shape) != 2 {
		return m, fmt.Errorf("the shape is %v, but must have two dimensions: points and features", header.Shape)
	}
	rows, columns := header.Shape[0], header.Shape[1]
	if err := checkShape(rows, columns); err != nil {
		return m, err
	}

	rest.N = int64(rows * columns * int(kind[1][1]-'0'))
	damage = fmt.Errorf("the file is cut short: %d × %d values need %d bytes after the header", rows, columns, rest.N)
	var array npy.Array
	if err := reader.Read(&array); err != nil {
		return m, err
	}
	if rest.N > 0 {
		return m, damage
	}
	m = matrix{rows, columns, floatsOf(array)}
	if header.Fortran {
		m.cells = mat.DenseCopyOf(mat.NewDense(columns, rows, m.cells).T()).RawMatrix().Data
	}
	for i, value := range m.cells {
		if math.IsNaN(value) || math.IsInf(value, 0) {
			return m, fmt.Errorf("the value at [%d, %d] is %v, from which there is no distance", i/columns, i%columns, value)
		}
	}
	return m, nil
}

func floatsOf(array npy.Array) []float64 {
	switch data := array.Data().(type) {
	case []int8:
		return widen(data)
	case []int16:
		return widen(data)
	case []int32:
		return widen(data)
	case []int64:
		return widen(data)
	case []uint8:
		return widen(data)
	case []uint16:
		return widen(data)
	case []uint32:
		return widen(data)
	case []uint64:
		return widen(data)
	case []float32:
		return widen(data)
	case []float16.Num:
		// The library's own conversion gets subnormal values wrong.
		floats := make([]float64, len(data))
		for i, value := range data {
			floats[i] = float64(collective.Float16(value.Uint16()).Float32())
		}
		return floats
	default:
		return data.([]float64)
	}
}

func widen[T int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64 | float32](values []T) []float64 {
	floats := make([]float64, len(values))
	for i, value := range values {
		floats[i] = float64(value)
	}
	return floats
}

// writeMatrix replaces the file only once all of the new one is on disk.
func writeMatrix(path string, m matrix) error {
	file, err := createReplacement(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	buffered := bufio.NewWriterSize(file, 1<<20)
	if err := npy.Write(buffered, mat.NewDense(m.rows, m.columns, m.cells)); err != nil {
		return err
	}
	if err := buffered.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

func checkOutput(path string) error {
	file, err := createReplacement(path)
	if err != nil {
		return err
	}
	return file.Cleanup()
}

// createReplacement follows links, and refuses to put a file in the place of a folder or a device.
func createReplacement(path string) (*renameio.PendingFile, error) {
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return nil, fmt.Errorf("cannot write %s: it is not a regular file", path)
		}
		if path, err = filepath.EvalSymlinks(path); err != nil {
			return nil, err
		}
	}
	file, err := renameio.NewPendingFile(path,
		renameio.WithTempDir(filepath.Dir(path)), renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = fmt.Errorf("cannot write %s: %w", path, failure.Err)
	}
	return file, err
}
