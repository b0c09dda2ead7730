package core

import (
	"cmp"

	"github.com/gorun-hpc/gorun/collective/internal/algorithm"
	"github.com/gorun-hpc/gorun/collective/internal/call"
	"github.com/gorun-hpc/gorun/internal/algotable"
	"github.com/gorun-hpc/gorun/internal/profile"
	"github.com/gorun-hpc/gorun/internal/reduce"
	"github.com/gorun-hpc/gorun/internal/status"
)

// A Collective holds the arguments of a collective call, unchecked.
type Collective struct {
	Kind     status.Kind
	Dst, Src []byte // Bcast has only Dst
	Element  call.Element
	Op       reduce.Op
	Kernel   algorithm.Kernel // if Op is Custom
	Root     int
	Device   bool // the buffers stand for a GPU's memory, and must not be read
	// DstCounts and SrcCounts divide their buffers among the ranks, in the calls that take counts.
	DstCounts, SrcCounts []int
}

func (op *Collective) operator() operator {
	if op.Kernel != nil {
		return usersOperator
	}
	return operator(op.Op)
}

// Run carries out a blocking collective that has no counts and no operator of the user's. It is the fast path:
// if the plan of the last call of this kind serves, it does not even gather its arguments into a Collective.
func (c *Comm) Run(kind status.Kind, op reduce.Op, element call.Element, root int, dst, src []byte) error {
	if err := c.enterCollective(); err != nil {
		return c.Explain(kind, err)
	}
	p := *c.keptPlans(kind, root)
	if p == nil || !p.serves(operator(op), element, dst, src) || uint(root) >= uint(c.layout.Size) {
		var err error
		if p, err = c.plan(&Collective{Kind: kind, Op: op, Element: element, Root: root, Dst: dst, Src: src}); err != nil {
			c.exitCollective()
			return c.Explain(kind, err)
		}
	}
	if c.tracer.enabled() {
		c.run(p, root, dst, src)
	} else { // the same, without a call that would show in the time of a short collective
		c.seq++
		c.group.Begin(c.seq, p.label.WithRoot(root))
		c.runner.Run(&p.work, root, dst, src)
	}
	err := c.group.End()
	c.exitCollective()
	if err != nil {
		return c.Explain(kind, err)
	}
	return nil
}

// keptPlans returns the list of plans for calls of a kind in which this rank is the root, or is not, as it is now.
func (c *Comm) keptPlans(kind status.Kind, root int) **plan {
	if root == c.layout.Rank {
		return &c.plans[kind][1]
	}
	return &c.plans[kind][0]
}

// plan checks op, and returns its plan even after an error. A list has one plan for each element type and operator,
// because programs take turns among a few of those. The latest comes first.
func (c *Comm) plan(op *Collective) (*plan, error) {
	first, given := c.keptPlans(op.Kind, op.Root), op.operator()
	link := first
	for *link != nil && ((*link).op != given || (*link).element != op.Element) {
		link = &(*link).next
	}
	p := *link
	switch {
	case p == nil:
		p = &plan{element: op.Element, op: given, dstBytes: -1, next: *first}
		*first = p
	case link != first:
		*link, p.next = p.next, *first
		*first = p
	}
	return p, c.planner.prepare(p, op, c.runner)
}

// RunAny carries out any blocking collective.
func (c *Comm) RunAny(op *Collective) error {
	if err := c.enterCollective(); err != nil {
		return c.Explain(op.Kind, err)
	}
	defer c.exitCollective() // a user's operator may panic
	p, err := c.plan(op)
	if err == nil {
		c.run(p, op.Root, op.Dst, op.Src)
	}
	p.work.Kernel, p.work.Dsts, p.work.Srcs = nil, nil, nil // so that what they refer to can be collected
	if failure := c.group.End(); failure != nil {
		err = failure
	}
	return c.Explain(op.Kind, err)
}

// run gives a planned collective the next sequence number, and carries it out. The caller then ends it in the group.
func (c *Comm) run(p *plan, root int, dst, src []byte) {
	c.seq++
	c.group.Begin(c.seq, p.label.WithRoot(root))
	span := c.tracer.beginCollective(p, c.seq, 0)
	c.runner.Run(&p.work, root, dst, src)
	c.tracer.end(span, c.group.TakeAwaited(), "")
}

// runChecked is the path of a GPU's collectives.
// It checks op, fills in p as its plan for the given runner, gives it the next sequence number, and calls run.
// run either does the work and fills in the outcome for the profile, or queues the work for later.
func (c *Comm) runChecked(op *Collective, runner *algorithm.Runner, p *plan, run func(*profile.Outcome) error) error {
	err := c.enterCollective()
	if err == nil {
		defer c.exitCollective()
		if err = c.planner.prepare(p, op, runner); err == nil {
			c.begin(p.label)
			span := c.tracer.beginCollective(p, c.seq, 0)
			c.outcome = profile.Outcome{Awaited: profile.NoRank}
			err = run(&c.outcome)
			c.tracer.end(span, c.outcome.Awaited, c.outcome.Algorithm)
		}
		err = cmp.Or(c.group.End(), err)
	}
	if err != nil {
		return c.ExplainAs(status.Call{Kind: op.Kind, Device: op.Device}.Name(), err)
	}
	return nil
}

// begin gives a collective the next sequence number, and shows it on the status page.
func (c *Comm) begin(label call.Label) {
	c.seq++
	c.group.Begin(c.seq, label)
	c.group.Record()
}

// runInternal carries out a collective that the library needs for another call, such as Split, under that call's signature.
func (c *Comm) runInternal(s call.Signature, collective algotable.Collective, dst, src []byte) error {
	work := &c.spare.work
	*work = algorithm.Call{Collective: collective, Block: len(src), Element: 1}
	c.runner.Choose(work)
	c.spare.label, c.spare.dstBytes, c.spare.srcBytes = s.Label(c.planner.digest), 0, 0
	c.run(&c.spare, 0, dst, src)
	return c.group.End()
}
