// Command compare times gorun beside the MPI libraries that .ci/install provides. Run it through `make bench-collectives`.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/gorun-hpc/gorun/internal/bench"
)

const (
	withCluster = "internal/rig/testcluster/with-cluster"
	docsPage    = "docs/performance.md"
)

var (
	settingNames = pflag.StringSlice("settings", names(settings, func(s setting) string { return s.name }), "the shapes of job")
	peerNames    = pflag.StringSlice("peers", names(peers(), func(m mpi) string { return m.name }), "the MPI libraries")
	opNames      = pflag.StringSlice("ops", names(operations, func(op operation) string { return op.name }), "the operations")
	sizeList     = pflag.String("sizes", "8,1K,64K,1M,16M", "sizes, and ranges that step by 4; if given, they also replace the drawn sizes")
	seed         = pflag.Uint64("seed", 1, "chooses the sizes of the wide set")
	rounds       = pflag.Uint("rounds", 0, "how often to measure each cell, instead of the setting's own number")
	batchTime    = pflag.Duration("batch-time", 0, "the length of a sample, instead of the setting's own")
	fastest      = pflag.Bool("fastest", false, "take the fastest sample and not the median, which on a busy machine needs many short ones")
	algorithm    = pflag.String("algorithm", "", "force some of gorun's algorithms")
	against      = pflag.String("against", "", "another build of the program in calls/, to time as well")
	bin          = pflag.String("bin", "bin", "the folder that holds gorun and calls; results go to its bench/")
	updateDocs   = pflag.Bool("update-docs", false, "also put the results in "+docsPage)
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("compare: ")
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	chosen, settingsErr := choose("setting", settings, func(s setting) string { return s.name }, *settingNames)
	mpis, peersErr := choose("peer", peers(), func(m mpi) string { return m.name }, *peerNames)
	ops, opsErr := choose("operation", operations, func(op operation) string { return op.name }, *opNames)
	sizes, sizesErr := bench.ParseSizes(*sizeList, 4)
	binDir, binErr := filepath.Abs(*bin)
	if err := errors.Join(settingsErr, peersErr, opsErr, sizesErr, binErr); err != nil {
		return err
	}
	chosen, err := enterCluster(chosen)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Join(binDir, "bench"), 0o755); err != nil {
		return err
	}
	machine, err := startCores()
	if err != nil {
		return err
	}
	rig := rig{binDir, installed(mpis), machine}
	shaped, compared := partition(chosen, func(s setting) bool { return s.shaped })
	compared, _ = partition(compared, func(s setting) bool { return len(s.cells(ops, sizes)) > 0 })
	if len(compared)+len(shaped) == 0 {
		return errors.New("these flags leave nothing to compare")
	}
	var reports []*report
	for _, s := range compared {
		report, err := rig.compare(ctx, s, s.cells(ops, sizes))
		if err != nil {
			return err
		}
		reports = append(reports, report)
		tables := report.markdown()
		fmt.Print(tables)
		if err := writeFiles(filepath.Join(binDir, "bench", "calls-"+s.name), map[string]string{".md": tables, ".tsv": report.samples()}); err != nil {
			return err
		}
	}
	if *updateDocs && len(reports) > 0 {
		attachments := map[string]string{".svg": plot(reports), ".csv": timesCSV(reports)}
		if err := errors.Join(updatePage("collectives", docsSummary(reports)), updatePage("cells", docsCells(reports)),
			writeFiles(filepath.Join(filepath.Dir(docsPage), "collectives"), attachments)); err != nil {
			return err
		}
	}
	if len(shaped) == 0 {
		return nil
	}
	table, err := rig.timeShaped(ctx, ops)
	fmt.Print(table)
	if err == nil && *updateDocs {
		err = updatePage("shaped", table)
	}
	return err
}

// enterCluster starts this program again among several hosts, if a setting needs them. It returns the settings that can run.
func enterCluster(chosen []setting) ([]setting, error) {
	needsCluster := func(s setting) bool { return s.hosts > 1 }
	if !slices.ContainsFunc(chosen, needsCluster) || os.Getenv("CLUSTER_DIR") != "" {
		return chosen, nil
	}
	if os.Geteuid() != 0 {
		log.Print("leaving out the settings with several hosts, because only root can make their namespaces")
		return slices.DeleteFunc(chosen, needsCluster), nil
	}
	hosts := slices.MaxFunc(chosen, func(a, b setting) int { return a.hosts - b.hosts }).hosts
	self, err := os.Executable()
	if err == nil {
		err = syscall.Exec(withCluster, append([]string{withCluster, strconv.Itoa(hosts), self}, os.Args[1:]...), os.Environ())
	}
	return nil, fmt.Errorf("running %s: %w", withCluster, err)
}

func installed(mpis []mpi) []mpi {
	return slices.DeleteFunc(mpis, func(m mpi) bool {
		_, err := os.Stat(m.run)
		if err != nil {
			log.Printf("leaving out %s, which .ci/install provides: %v", m.title, err)
		}
		return err != nil
	})
}

// writeFiles writes texts, which are keyed by the extensions that follow path in their names.
func writeFiles(path string, texts map[string]string) (err error) {
	for extension, text := range texts {
		err = errors.Join(err, os.WriteFile(path+extension, []byte(text), 0o644))
	}
	return err
}

// updatePage replaces one part of the manual's figures.
func updatePage(part, figures string) error {
	old, err := os.ReadFile(docsPage)
	if err != nil {
		return err
	}
	page, err := replaceFigures(string(old), part, figures)
	if err != nil {
		return fmt.Errorf("%s: %w", docsPage, err)
	}
	return os.WriteFile(docsPage, []byte(page), 0o644)
}

func names[T any](all []T, name func(T) string) (list []string) {
	for _, item := range all {
		list = append(list, name(item))
	}
	return list
}

// choose returns the items that are wanted, in their own order.
func choose[T any](noun string, all []T, name func(T) string, wanted []string) ([]T, error) {
	known := names(all, name)
	for _, want := range wanted {
		if !slices.Contains(known, want) {
			return nil, fmt.Errorf("there is no %s %q; choose from %s", noun, want, strings.Join(known, ", "))
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !slices.Contains(wanted, name(item)) }), nil
}
