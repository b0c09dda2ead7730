package gpu

import (
	"github.com/gorun-hpc/gorun/collective/internal/schedule"
	"github.com/gorun-hpc/gorun/internal/cuda"
	"github.com/gorun-hpc/gorun/transport/cudaipc"
)

// treeFor returns the tree that a message passes through, a chunk at a time. It is the router's, unless there are
// chunks enough to keep every rank of a chain busy: then each rank need send the message only once.
func (c *Comm) treeFor(bytes, root int) schedule.Tree {
	if bytes/c.endpoint.ChunkSize() < c.Size() {
		return c.host.Tree(root)
	}
	var chain schedule.Tree
	c.ring.Chain(root, &chain)
	return chain
}

func (c *Comm) treeBcast(buf cuda.Pointer, bytes, root int) error {
	tree := c.treeFor(bytes, root)
	for at, size := range chunks(bytes, c.endpoint.ChunkSize()) {
		if c.Rank() != root {
			if err := c.receive(buf.Add(at), size, tree.Parent); err != nil {
				return err
			}
		}
		for _, child := range tree.Children {
			if err := c.send(buf.Add(at), size, child); err != nil {
				return err
			}
		}
	}
	return nil
}

// treeReduce uses dst only at the root, which must have a child.
func (c *Comm) treeReduce(o operation, dst, src cuda.Pointer, bytes, root int) error {
	tree := c.treeFor(bytes, root)
	for at, size := range chunks(bytes, c.endpoint.ChunkSize()) {
		partial, into := src.Add(at), c.scratch
		if c.Rank() == root {
			into = dst.Add(at)
		}
		// The last child has the smallest subtree, and is ready first.
		for i := len(tree.Children) - 1; i >= 0; i-- {
			if err := c.receiveAndCombine(o, cudaipc.Transfer{}, tree.Children[i], into, partial, size); err != nil {
				return err
			}
			partial = into
		}
		if c.Rank() != root {
			if err := c.send(partial, size, tree.Parent); err != nil {
				return err
			}
		}
	}
	return nil
}
