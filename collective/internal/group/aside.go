package group

// MessageView returns a view of the same ranks for another goroutine, with no window. Its Header has a context that g's
// collectives do not use, provided that g was not made for the background.
func (g *Group) MessageView() *Group {
	return &Group{Layout: g.Layout, engine: g.engine, context: background}
}
