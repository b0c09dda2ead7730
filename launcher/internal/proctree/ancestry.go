package proctree

// ChildAbove returns the child of ancestor that is the process or has it as a descendant, if there is one.
func ChildAbove(pid, ancestor int) (child Process, found bool) {
	child, found = Read(pid)
	for found && child.Parent != ancestor {
		child, found = Read(child.Parent)
	}
	return child, found
}
