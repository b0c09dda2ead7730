package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/collective"
)

// train names each signal that it gets. After TERM it waits for the file "go", and saves if its worker still lives.
func train(status int) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGUSR1)
	worker, died := exec.Command("sleep", "1000"), make(chan error, 1)
	check(worker.Start())
	go func() { died <- worker.Wait() }()
	fmt.Println("ready")
	for received := range signals {
		fmt.Println("got", unix.SignalName(received.(syscall.Signal)))
		if received != syscall.SIGTERM {
			continue
		}
		go func() {
			waitForGoFile()
			if len(died) > 0 {
				fmt.Println("the worker died")
			}
			fmt.Println("saved")
			os.Exit(status)
		}()
	}
}

// save reduces after TERM, once the file "go" is there. The chosen rank leaves instead.
func save(chosen int) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	c, err := collective.Init(context.Background())
	check(err)
	reduce(c, 1)
	fmt.Println("ready")
	<-ctx.Done()
	fmt.Println("got SIGTERM")
	waitForGoFile()
	if c.Rank() == chosen {
		log.Fatal("no room to save")
	}
	reduce(c, 2)
	check(c.Close())
	fmt.Println("saved")
}

func cleanUpAndFail() {
	time.Sleep(time.Second)
	fmt.Fprintln(os.Stderr, "the mesh is corrupt")
	os.Exit(7)
}

func panicDeep(depth int) {
	if depth == 0 {
		panic("out of cheese")
	}
	panicDeep(depth - 1)
}
