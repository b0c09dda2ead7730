// Command testrank is a rank that behaves, or misbehaves, as tests ask.
//
//	loop N                       N allreduces, or no end of them if N is negative
//	exit RANK STATUS             RANK exits while the others reduce
//	close-and-exit RANK STATUS   the same, after Close
//	late RANK                    RANK waits for the file "go" before it reduces
//	run RANK SCRIPT STEPS        after STEPS reductions RANK runs a shell script, and exits as that does if it fails
//	mismatch RANK WHAT           RANK differs from the others in call, count, zero, type, operator or root
//	bulk MIB                     large transfers, with process_vm_readv and process_vm_writev denied
//	close-and-fail RANK          RANK calls Close, and a second later explains itself and exits with 7
//	panic DEPTH                  a panic so many calls deep
//	train STATUS                 has a worker, names its signals, and after TERM and the file "go" saves and exits
//	save RANK                    all but RANK reduce after TERM and the file "go"
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"strconv"
	"time"

	"github.com/gorun-hpc/gorun/collective"
)

func main() {
	mode := os.Args[1]
	number, _ := strconv.Atoi(os.Args[2])
	switch mode {
	case "bulk":
		check(denySingleCopy())
	case "panic":
		panicDeep(number)
	case "train":
		train(number)
	case "save":
		save(number)
		return
	}
	c, err := collective.Init(context.Background())
	check(err)
	reduce(c, 1)
	fmt.Println("joined")

	if mode == "run" {
		steps, _ := strconv.Atoi(os.Args[4])
		reduce(c, steps)
	}
	chosen := c.Rank() == number
	switch {
	case mode == "loop":
		reduce(c, number)
	case mode == "mismatch":
		check(mismatch(c, os.Args[3], chosen))
	case mode == "bulk":
		bulk(c, number)
	case !chosen:
		reduce(c, 1)
	case mode == "close-and-fail":
		check(c.Close())
		cleanUpAndFail()
	case mode == "run":
		script := exec.Command("sh", "-c", os.Args[3])
		script.Stderr = os.Stderr
		if err := script.Run(); err != nil {
			os.Exit(script.ProcessState.ExitCode())
		}
		reduce(c, 1)
	case mode == "late":
		waitForGoFile()
		reduce(c, 1)
	default:
		if mode == "close-and-exit" {
			check(c.Close())
		}
		status, _ := strconv.Atoi(os.Args[3])
		os.Exit(status)
	}
	check(c.Close())
	fmt.Println("finished")
}

func reduce(c *collective.Comm, times int) {
	values := make([]int32, 4096)
	for ; times != 0; times-- {
		for i := range values {
			values[i] = 1
		}
		check(collective.Allreduce(c, values, values, collective.Sum))
		if sum := int(values[len(values)-1]); sum != c.Size() {
			log.Fatalf("the sum is %d", sum)
		}
	}
}

func waitForGoFile() {
	for _, err := os.Stat("go"); err != nil; _, err = os.Stat("go") {
		time.Sleep(100 * time.Millisecond)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
