package options

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/launcher"
)

func TestDifferencesAreReportedOnlyWhereTheyApply(t *testing.T) {
	bare := filepath.Join(t.TempDir(), "hosts")
	if err := os.WriteFile(bare, []byte("a\nb\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ differing, warning, alike string }{
		{"-f HOSTS -genv A 1 -n 4", "Hydra deals them round", "-f HOSTS -genv A 1 -n 4 -map-by node"},
		{"--ntasks 4 -N 2", "not srun's number of nodes", "-np 4 -N 2"},
		{"--map-by core", "does not bind each rank to one core", "--map-by core --bind-to core"},
		{"--map-by core --bind-to hwthread", "the threads of one core", "--map-by hwthread --bind-to hwthread"},
		{"--map-by pe-list=0-3", "a range in pe-list", "--map-by pe-list=0,1"},
		{"--use-hwthread-cpus --bind-to core", "first fills a core's threads", "--use-hwthread-cpus --bind-to hwthread"},
		{"--map-by package", "--rank-by fill", "--map-by package --rank-by fill"},
		{"--map-by node --bind-to socket", "each socket in even blocks", "--map-by socket --bind-to socket"},
		{"-profile file", "Hydra's is a switch", "--profile file"},
		{"--output-filename dir", "gorun's names", "--output-dir dir"},
		{"-launcher fork -hosts a,b", "a rehearsal", "-launcher fork"},
		{"-f HOSTS --nproc-per-node 2", "all 2 hosts", "-f HOSTS --nproc-per-node 2 --nnodes 2"},
		{"-f HOSTS --nnodes 1:2 --nproc-per-node gpu", "--min-ranks 1", "-f HOSTS --nnodes 1:2 --nproc-per-node 2"},
	} {
		t.Run(c.differing, func(t *testing.T) {
			differences := func(flags string) []string {
				inv, err := parse(strings.Fields(strings.Replace(flags, "HOSTS", bare, 1) + " app"))
				if err != nil {
					t.Fatal(err)
				}
				var found []string
				for _, warning := range inv.Warnings {
					if d, ok := warning.(launcher.LauncherDiffers); ok {
						found = append(found, d.Difference)
					}
				}
				return found
			}
			if got := differences(c.differing); len(got) != 1 || !strings.Contains(got[0], c.warning) {
				t.Errorf("got %q, want one line with %q", got, c.warning)
			}
			if got := differences(c.alike); len(got) > 0 {
				t.Errorf("%s: got %q, want nothing", c.alike, got)
			}
		})
	}
}
