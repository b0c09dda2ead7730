// Command empty does nothing, and so shows the least that a Go program with a network takes to start and end.
package main

import _ "net"

func main() {}
