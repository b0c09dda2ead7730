// Command compare times gorun beside the MPI libraries that .ci/install provides. Run it through `make bench-collectives`,
// or through `make bench-calls` for the wide set of calls (wide.go).
package main

import (
	"cmp"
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
	ops          = pflag.StringSlice("ops", bench.Compared, "the operations")
	sizeList     = pflag.String("sizes", "8,1K,64K,1M,16M", "sizes, and ranges that step by 4")
	rounds       = pflag.Uint("rounds", 0, "how often to measure each cell, instead of the setting's own number")
	algorithm    = pflag.String("algorithm", "", "force one of gorun's algorithms")
	bin          = pflag.String("bin", "bin", "the folder that holds gorun and gorun-bench; results go to its bench/")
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
	known := bench.Compared
	if *wide {
		chosen, _ = partition(chosen, func(s setting) bool { return s.name == "host" || s.name == "tcp" })
		if !pflag.CommandLine.Changed("peers") { // one release of Open MPI keeps the run short
			mpis, _ = partition(mpis, func(m mpi) bool { return m.name != "openmpi4" })
		}
		known = names(wideOperations, func(op operation) string { return op.name })
	}
	operations, opsErr := choose("operation", known, func(op string) string { return op }, *ops)
	sizes, sizesErr := bench.ParseSizes(*sizeList, 4)
	binDir, binErr := filepath.Abs(*bin)
	if err := errors.Join(settingsErr, peersErr, opsErr, sizesErr, binErr); err != nil {
		return err
	}
	chosen, err := enterCluster(chosen)
	if err != nil {
		return err
	}
	outDir := filepath.Join(binDir, "bench")
	if err := os.MkdirAll(outDir, 0o755); err != nil {
		return err
	}
	mpis = installed(mpis)
	if *wide {
		return compareWide(ctx, chosen, mpis, operations, sizes, binDir)
	}
	libraries, err := buildPeers(mpis, outDir)
	if err != nil {
		return err
	}
	libraries = slices.Insert(libraries, 0, gorun(binDir, *algorithm))

	var comparisons []*comparison
	shaped, compared := partition(chosen, func(s setting) bool { return s.shaped })
	mostRounds := 0
	for _, s := range compared {
		s.rounds = cmp.Or(int(*rounds), s.rounds)
		mostRounds = max(mostRounds, s.rounds)
		if c := newComparison(s, libraries, operations, sizes); len(c.cells) > 0 && len(c.libraries) > 1 {
			comparisons = append(comparisons, c)
		}
	}
	if len(comparisons)+len(shaped) == 0 {
		return errors.New("these flags leave nothing to compare")
	}
	for round := range mostRounds {
		for _, c := range comparisons {
			if round >= c.rounds {
				continue
			}
			if err := c.addRound(ctx, round); err != nil {
				return err
			}
		}
	}
	if len(comparisons) > 0 {
		attachments := map[string]string{".svg": plot(comparisons), ".csv": timesCSV(comparisons)}
		err = publish("collectives", markdown(comparisons), docsSummary(comparisons), attachments, outDir)
	}
	if err != nil || len(shaped) == 0 {
		return err
	}
	table, err := timeShaped(ctx, libraries[0], shaped[0], operations)
	if err != nil {
		return err
	}
	return publish("shaped", table, table, nil, outDir)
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

func buildPeers(mpis []mpi, dir string) ([]library, error) {
	var libraries []library
	for _, m := range mpis {
		l, err := m.build(dir)
		if err != nil {
			return nil, err
		}
		libraries = append(libraries, l)
	}
	return libraries, nil
}

// publish prints one part of the results, and saves it in dir with its attachments, which are keyed by their extensions.
// Under --update-docs the manual gets the summary and the attachments.
func publish(part, tables, summary string, attachments map[string]string, dir string) error {
	fmt.Print(tables)
	files := map[string]string{filepath.Join(dir, part+".md"): tables}
	for extension, text := range attachments {
		files[filepath.Join(dir, part+extension)] = text
		if *updateDocs {
			files[filepath.Join(filepath.Dir(docsPage), part+extension)] = text
		}
	}
	if *updateDocs {
		old, err := os.ReadFile(docsPage)
		if err != nil {
			return err
		}
		if files[docsPage], err = replaceFigures(string(old), part, summary); err != nil {
			return fmt.Errorf("%s: %w", docsPage, err)
		}
	}
	for path, text := range files {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
	}
	return nil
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
