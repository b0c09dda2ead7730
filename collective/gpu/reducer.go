package gpu

import (
	_ "embed"
	"errors"
	"strings"
	"unsafe"

	"github.com/gorun-hpc/gorun/collective"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/internal/reduce"
)

// Number is the set of element types that a GPU reduces, with collective.Sum, Prod, Min or Max.
type Number interface {
	~float32 | ~float64 | ~int32 | ~int64 | collective.Float16 | collective.BFloat16
}

//go:embed reduce.ptx
var reducePTX string

var (
	reducedOps   = []reduce.Op{reduce.Sum, reduce.Prod, reduce.Min, reduce.Max}
	reducedTypes = []reduce.Type{reduce.Float32, reduce.Float64, reduce.Half, reduce.Brain, reduce.Int32, reduce.Int64}
)

const (
	// These two are fixed by reduce.cu.
	maxSources  = 8
	vectorBytes = 16

	blockThreads = 256
	// Beyond maxBlocks, threads loop. On an H100, a thread for each vector is 2% faster than 2048 blocks.
	maxBlocks = 1 << 14
)

// An operation is an operator on one element type.
type operation struct {
	op      reduce.Op
	element reduce.Type
}

// A reducer queues the kernels of reduce.cu on a stream.
type reducer struct {
	stream  *cuda.Stream
	module  *cuda.Module
	kernels map[operation]cuda.Kernel
	rank    int // picks the source to load first, so that ranks do not all start at one GPU

	parameters struct {
		dst, dst2       cuda.Pointer
		sources         [maxSources]cuda.Pointer
		first, elements uint64
	}
	args []unsafe.Pointer // points to each field of parameters
}

// newReducer fetches every kernel now, because the driver would otherwise load each in the middle of a collective.
func newReducer(device *cuda.Device, stream *cuda.Stream) (*reducer, error) {
	module, err := device.Load(reducePTX)
	if err != nil {
		return nil, err
	}
	r := &reducer{stream: stream, module: module, kernels: map[operation]cuda.Kernel{}}
	for _, op := range reducedOps {
		for _, element := range reducedTypes {
			kernel, err := module.Kernel("reduce_" + strings.ToLower(op.String()) + "_" + element.String())
			if err != nil {
				return nil, errors.Join(err, module.Close())
			}
			r.kernels[operation{op, element}] = kernel
		}
	}
	p := &r.parameters
	r.args = []unsafe.Pointer{unsafe.Pointer(&p.dst), unsafe.Pointer(&p.dst2)}
	for i := range p.sources {
		r.args = append(r.args, unsafe.Pointer(&p.sources[i]))
	}
	r.args = append(r.args, unsafe.Pointer(&p.first), unsafe.Pointer(&p.elements))
	return r, nil
}

// combine queues a kernel that combines up to maxSources sources from left to right. It writes the result to dst, and also
// to dst2 unless that is zero.
func (r *reducer) combine(o operation, dst, dst2 cuda.Pointer, bytes int, sources ...cuda.Pointer) {
	if bytes == 0 {
		return
	}
	p, lead := &r.parameters, r.rank%len(sources)
	p.dst, p.dst2, p.elements = dst, dst2, uint64(bytes/o.element.Size())
	first := copy(p.sources[:], sources[lead:])
	copy(p.sources[first:], sources[:lead])
	clear(p.sources[len(sources):])
	p.first = uint64(first)
	blocks := min((bytes-1)/(vectorBytes*blockThreads)+1, maxBlocks)
	r.stream.Launch(r.kernels[o], [3]uint32{uint32(blocks), 1, 1}, [3]uint32{blockThreads, 1, 1}, r.args)
}
