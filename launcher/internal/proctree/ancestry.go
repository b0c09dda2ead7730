package proctree

// ChildAbove returns the child of ancestor that is the process or has it as a descendant, if there is one.
func ChildAbove(pid, ancestor int) (child Process, found bool) {
	child, found = Read(pid)
	for found && child.Parent != ancestor {
		child, found = Read(child.Parent)
	}
	return child, found
}

// BelongsTo reports whether p is a rank's first process, or is in the process group that this began with.
// first is 0 if the rank has no such process.
func (p Process) BelongsTo(first int) bool {
	return first != 0 && (p.PID == first || p.Group == first)
}
