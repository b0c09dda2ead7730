package core

import (
	"fmt"
	"math"
)

// Alloc returns zeroed memory for count elements, which the host's other ranks can map.
func (c *Comm) Alloc(count, element int) ([]byte, error) {
	if err := c.enterCall(); err != nil {
		return nil, err
	}
	defer c.exitCall()
	switch {
	case count < 0 || count > math.MaxInt/element:
		return nil, fmt.Errorf("cannot make room for %d elements of %d bytes", count, element)
	case count == 0:
		return []byte{}, nil
	}
	return c.job.engine.Alloc(count * element)
}

// Free releases memory from Alloc. It works after Close too.
func (c *Comm) Free(buf []byte) error {
	if c == nil || c.job == nil {
		return errNil
	}
	if cap(buf) == 0 {
		return nil
	}
	return c.job.engine.Free(buf)
}
