package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/gorun-hpc/gorun/internal/bench"
)

// compareWithBaseline times launches whose program gorun checks, in turn under this build and another.
// The programs are in a directory that all hosts share.
func compareWithBaseline(baseline string, hosts, rounds int) {
	ours, theirs := absolute("bin/gorun"), absolute(baseline)
	dir := filepath.Join(os.Getenv("CLUSTER_DIR"), "programs")
	must(os.MkdirAll(filepath.Join(dir, "venv/bin"), 0o755))
	must(os.Chdir(dir))
	must(os.WriteFile("small.sh", []byte("#!/bin/sh\n"), 0o755))
	binary, err := os.ReadFile("/bin/true")
	must(err)
	writeLarge("large", binary)
	must(os.Symlink("/bin/true", "venv/bin/python3"))
	must(os.Setenv("VIRTUAL_ENV", filepath.Join(dir, "venv"))) // so that each host checks an environment too

	programs := []string{"./small.sh", "./large"}
	var all []*run // for each program, this build and then the baseline
	for _, program := range programs {
		for _, launcher := range []string{ours, theirs} {
			args := []string{launcher, "-n", fmt.Sprint(hosts), "-hosts", hostList(hosts, 1), program}
			(&run{args: args}).measure() // to fill caches
			all = append(all, &run{args: args})
		}
	}
	measureInTurn(all, rounds)

	fmt.Printf("| a rank on each of %d hosts | this build (s) | baseline (s) | ratio |\n|---|---|---|---|\n", hosts)
	for i, title := range []string{"a small script", "a program of 500 MB"} {
		a, b := bench.Median(all[2*i].seconds), bench.Median(all[2*i+1].seconds)
		fmt.Printf("| %s | %.3f | %.3f | %.3f |\n", title, a, b, a/b)
	}
}

// writeLarge writes a program followed by 500 MB of real blocks.
func writeLarge(path string, program []byte) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o755)
	must(err)
	_, err = file.Write(program)
	must(err)
	megabyte := bytes.Repeat([]byte{1}, 1e6)
	for range 500 {
		_, err = file.Write(megabyte)
		must(err)
	}
	must(file.Sync()) // or else the disk would be busy during the first rounds
	must(file.Close())
}

func absolute(path string) string {
	path, err := filepath.Abs(path)
	must(err)
	return path
}

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
