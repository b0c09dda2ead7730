package device

import (
	"errors"
	"math/bits"
	"unsafe"

	"github.com/gorun-hpc/gorun/internal/cuda"
)

// View returns a slice that stands for device memory. It can be cut and compared like any other, which lets the host's
// checks and algorithms serve a GPU, but reading or writing it faults. The driver reserves its addresses in the process,
// so the garbage collector never takes one for its own.
func View(start cuda.Pointer, bytes int) []byte {
	if bytes == 0 {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, start)), bytes)
}

// Address returns where a View starts, or zero if it is empty.
func Address(view []byte) cuda.Pointer {
	if len(view) == 0 {
		return 0
	}
	return cuda.Pointer(uintptr(unsafe.Pointer(unsafe.SliceData(view))))
}

// A pool lends device memory to the work of one stream. It frees nothing before close, because freeing waits for the whole
// device.
type pool struct {
	device *cuda.Device
	all    []cuda.Pointer
	idle   [bits.UintSize][]cuda.Pointer // by the logarithm of their size
}

func sizeClass(bytes int) int { return bits.Len(uint(max(bytes, 4<<10) - 1)) }

func (p *pool) get(bytes int) (cuda.Pointer, error) {
	class := sizeClass(bytes)
	if idle := p.idle[class]; len(idle) > 0 {
		p.idle[class] = idle[1:]
		return idle[0], nil
	}
	start, err := p.device.Alloc(1 << class)
	if err == nil {
		p.all = append(p.all, start)
	}
	return start, err
}

func (p *pool) put(start cuda.Pointer, bytes int) {
	p.idle[sizeClass(bytes)] = append(p.idle[sizeClass(bytes)], start)
}

func (p *pool) close() (err error) {
	for _, start := range p.all {
		err = errors.Join(err, p.device.Free(start))
	}
	return err
}

// A Copier is a stream that can also copy to and from Go's memory. It does so through pinned memory, because the driver
// must not keep a Go pointer.
type Copier struct {
	Stream *cuda.Stream

	device    *cuda.Device
	pinned    cuda.Pinned
	used      int
	downloads []pendingDownload
}

// A pendingDownload is data that will arrive in pinned memory (src), and that Wait then copies to Go's memory (dst).
type pendingDownload struct{ dst, src []byte }

// NewCopier returns a Copier with that many bytes of pinned memory. It waits for the device whenever they are used up.
func NewCopier(d *cuda.Device, bytes int) (*Copier, error) {
	// Other ranks wait for this stream's work, so it goes ahead of the program's kernels.
	stream, err := d.NewHighPriorityStream()
	if err != nil {
		return nil, err
	}
	pinned, err := d.AllocPinned(bytes)
	if err != nil {
		return nil, errors.Join(err, stream.Close())
	}
	return &Copier{Stream: stream, device: d, pinned: pinned}, nil
}

func (c *Copier) reserve(bytes int) cuda.Pinned {
	bytes = min(bytes, len(c.pinned))
	if c.used+bytes > len(c.pinned) {
		_ = c.Wait() // the stream keeps its error for the next Wait
	}
	c.used += bytes
	return c.pinned[c.used-bytes : c.used]
}

// Upload queues a copy to the device. src may be changed at once.
func (c *Copier) Upload(dst cuda.Pointer, src []byte) {
	for at := 0; at < len(src); {
		room := c.reserve(len(src) - at)
		copy(room, src[at:])
		c.Stream.Upload(dst.Add(at), room)
		at += len(room)
	}
}

// Download queues a copy from the device. dst is filled by Wait.
func (c *Copier) Download(dst []byte, src cuda.Pointer) {
	for at := 0; at < len(dst); {
		room := c.reserve(len(dst) - at)
		c.Stream.Download(room, src.Add(at))
		c.downloads = append(c.downloads, pendingDownload{dst[at:], room})
		at += len(room)
	}
}

// Wait returns once all the stream's work is done.
func (c *Copier) Wait() error {
	err := c.Stream.Wait()
	for _, l := range c.downloads {
		copy(l.dst, l.src)
	}
	clear(c.downloads)
	c.used, c.downloads = 0, c.downloads[:0]
	return err
}

// Close releases the Copier. Its work must have been waited for.
func (c *Copier) Close() error { return errors.Join(c.device.FreePinned(c.pinned), c.Stream.Close()) }
