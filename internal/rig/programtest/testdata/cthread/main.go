// Command cthread waits for a message that it sends to itself from a thread that C code has started.
package main

// void sendLater(void);
import "C"

import (
	"context"
	"fmt"

	"github.com/gorun-hpc/gorun/collective"
)

var world *collective.Comm

//export sendNow
func sendNow() { _ = collective.Send(world, []int{1}, 0, 0) }

func main() {
	collective.Main(func(_ context.Context, c *collective.Comm) error {
		world = c
		C.sendLater()
		_, err := collective.Recv(c, []int{0}, 0, 0)
		fmt.Println("received:", err)
		return err
	})
}
