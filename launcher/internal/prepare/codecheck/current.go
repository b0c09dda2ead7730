package codecheck

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/gorun-hpc/gorun/launcher/internal/code"
	"github.com/gorun-hpc/gorun/launcher/internal/environ"
	"github.com/gorun-hpc/gorun/launcher/internal/jobclock"
	"github.com/gorun-hpc/gorun/launcher/internal/pool"
	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

// hashTimeout is how long a host may take to hash a large file.
const hashTimeout = 30 * time.Second

// HostsCode asks hosts to describe their present copies of the job's scripts and modules.
func (c *Checker) HostsCode(hosts []*pool.Host) ([]wire.Code, error) {
	return c.HostsCodeOf(hosts, c.hosts.Setup.Programs)
}

// HostsCodeOf is like HostsCode, for any programs.
func (c *Checker) HostsCodeOf(hosts []*pool.Host, programs []wire.Program) ([]wire.Code, error) {
	question := wire.QueryCode{Programs: withDistinctCode(programs), WithModules: true}
	return c.askForCode(hosts, func(int) wire.ToAgent { return question })
}

// OwnCode describes the launcher's copies of the scripts and modules of a Setup's programs, and hashes the large ones too.
func OwnCode(ctx context.Context, setup wire.Setup) wire.Code {
	env := environ.Env{}
	env.Set(setup.Env...)
	commands := make([]code.Command, len(setup.Programs))
	for i, p := range setup.Programs {
		commands[i] = ownCommand(&setup, env, p)
	}
	found := code.ExamineWithModules(commands)
	fillHashes(found, func(file wire.CodeFile) string { return code.Hash(ctx, file) })
	return found
}

// Hashes has hosts hash their large files, once in each state of a file. It is safe for concurrent use.
type Hashes struct {
	byStamp sync.Map // of func() string
}

// Fill returns the hosts' reports with the hash of every file that is compared. The Hash of any other file is empty, and
// so is that of one that cannot be read.
func (h *Hashes) Fill(ctx context.Context, hosts []*pool.Host, reports []wire.Code) []wire.Code {
	filled := make([]wire.Code, len(reports))
	var reading sync.WaitGroup
	for i, report := range reports {
		if len(report.Files)+len(report.Modules) > 0 {
			filled[i] = wire.Code{Files: slices.Clone(report.Files), Modules: slices.Clone(report.Modules)}
			reading.Go(func() { fillHashes(filled[i], func(file wire.CodeFile) string { return h.read(ctx, hosts[i], file) }) })
		}
	}
	reading.Wait()
	return filled
}

func (h *Hashes) read(ctx context.Context, host *pool.Host, file wire.CodeFile) string {
	read, _ := h.byStamp.LoadOrStore(file.Stamp, sync.OnceValue(func() string {
		limited, cancel := jobclock.WithTimeout(ctx, hashTimeout)
		defer cancel()
		answer, err := pool.Ask[wire.FileHash](limited, host, wire.ReadHash{File: file})
		if err != nil && (ctx.Err() != nil || !host.Usable()) { // the file is not to blame, so the next call asks again
			h.byStamp.Delete(file.Stamp)
		}
		return answer.Hash
	}))
	return read.(func() string)()
}

// fillHashes reads the hashes that a report lacks. It clears the note that stands for the hash of a file that is not compared.
func fillHashes(report wire.Code, read func(wire.CodeFile) string) {
	for _, files := range [][]wire.CodeFile{report.Files, report.Modules} {
		for i, file := range files {
			switch {
			case file.Path == "":
				files[i].Hash = ""
			case len(file.Hash) != 2*sha256.Size:
				files[i].Hash = read(file)
			}
		}
	}
}
