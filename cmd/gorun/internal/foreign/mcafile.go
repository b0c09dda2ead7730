package foreign

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// readMCAFiles returns the parameters in the user's and the installation's files for Open MPI 4 and 5, or in the files that
// a stronger parameter names in their place. Later ones win.
func readMCAFiles(stronger []string, readFile func(string) (string, error)) ([]flags.Setting, error) {
	named := flags.LastValue(stronger, "mca_base_param_files", "mca_param_files")
	paths := strings.FieldsFunc(named, func(r rune) bool { return r == ',' || r == ':' })
	var installed []string
	if len(paths) == 0 {
		if home, err := os.UserHomeDir(); err == nil {
			paths = []string{filepath.Join(home, ".openmpi", "mca-params.conf"), filepath.Join(home, ".prte", "mca-params.conf")}
		}
		installed = installedMCAFiles()
	}
	var parameters []flags.Setting
	for _, path := range slices.Backward(append(paths, installed...)) {
		text, err := readFile(path)
		if err != nil {
			return nil, fmt.Errorf("%w; to run without that file, add -mca mca_base_param_files /dev/null", err)
		}
		switch {
		case !slices.Contains(installed, path):
			parameters = append(parameters, parseMCAFile(text, path)...)
		case !strings.HasSuffix(path, "-default-hostfile"):
			parameters = append(parameters, slices.DeleteFunc(parseMCAFile(text, path), tunesPlacement)...)
		case namesHosts(text): // as installed, it has only comments
			parameters = append(parameters, flags.Setting{Name: "orte_default_hostfile", Value: path, Origin: path})
		}
	}
	return parameters, nil
}

func namesHosts(hostfile string) bool {
	for line := range strings.Lines(hostfile) {
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			return true
		}
	}
	return false
}

// packagedConfigDirs holds the configuration directories of distributions' packages, by their prefixes.
var packagedConfigDirs = map[string]string{"/usr": "/etc/openmpi", "/usr/lib64/openmpi": "/etc/openmpi-x86_64"}

// installedMCAFiles returns the paths of the parameter files and default hostfiles of the Open MPI that the word mpirun
// would start, if any.
func installedMCAFiles() []string {
	mpirun, err := exec.LookPath("mpirun")
	if err == nil {
		mpirun, err = filepath.EvalSymlinks(mpirun)
	}
	if err != nil || strings.HasSuffix(mpirun, ".hydra") {
		return nil
	}
	prefix := cmp.Or(os.Getenv("OPAL_PREFIX"), filepath.Dir(filepath.Dir(mpirun)))
	dir := cmp.Or(os.Getenv("OPAL_SYSCONFDIR"), packagedConfigDirs[prefix], filepath.Join(prefix, "etc"))
	paths := []string{"openmpi-mca-params.conf", "prte-mca-params.conf", "openmpi-default-hostfile", "prte-default-hostfile"}
	for i, name := range paths {
		paths[i] = filepath.Join(dir, name)
	}
	return paths
}

// tunesPlacement reports whether a parameter adjusts mpirun's mapping or binding. An installation's choice of those is
// made for MPI programs, and gorun has defaults of its own: one core for each rank would starve a PyTorch job.
func tunesPlacement(p flags.Setting) bool {
	limitsHosts := p.Name == "rmaps_base_no_schedule_local" || p.Name == "rmaps_base_oversubscribe"
	return !limitsHosts && (strings.HasPrefix(p.Name, "rmaps") || strings.HasPrefix(p.Name, "hwloc"))
}

var mcaLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:--?mca\s+(\w+)\s+|(-x)\s+|(\w+)\s*=\s*)(.*)$`)
})

// parseMCAFile reads lines of the forms "KEY = VALUE", "--mca KEY VALUE" and "-x NAME[=VALUE]".
// The last gives a setting named exportKey. As in Open MPI, a comment starts only at the beginning of a line,
// and quotes belong to the value.
func parseMCAFile(text, path string) []flags.Setting {
	var parameters []flags.Setting
	inComment := false
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimFunc(line, textfile.IsBlank)
		if inComment || strings.HasPrefix(line, "/*") {
			inComment = !strings.Contains(line, "*/")
			continue
		}
		if line == "" || line[0] == '#' { // most files hold nothing else, and every launch reads them
			continue
		}
		if match := mcaLine().FindStringSubmatch(line); match != nil {
			key := match[1] + match[2] + match[3]
			parameters = append(parameters, flags.Setting{Name: key, Value: match[4], Origin: fmt.Sprintf("%s:%d: %s", path, i+1, key)})
		}
	}
	return parameters
}
