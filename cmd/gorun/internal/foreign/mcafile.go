package foreign

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"

	"github.com/gorun-hpc/gorun/internal/textfile"
)

// readMCAFiles returns the parameters in the user's files for Open MPI 4 and 5, or in the files that a stronger parameter
// names in their place. Later ones win.
func readMCAFiles(stronger []string, readFile func(string) (string, error)) ([]flags.Setting, error) {
	named := flags.LastValue(stronger, "mca_base_param_files", "mca_param_files")
	paths := strings.FieldsFunc(named, func(r rune) bool { return r == ',' || r == ':' })
	if home, err := os.UserHomeDir(); err == nil && len(paths) == 0 {
		paths = []string{filepath.Join(home, ".openmpi", "mca-params.conf"), filepath.Join(home, ".prte", "mca-params.conf")}
	}
	var parameters []flags.Setting
	for _, path := range slices.Backward(paths) {
		text, err := readFile(path)
		if err != nil {
			return nil, fmt.Errorf("%w; to run without that file, add -mca mca_base_param_files /dev/null", err)
		}
		parameters = append(parameters, parseMCAFile(text, path)...)
	}
	return parameters, nil
}

// parseMCAFile reads lines of the forms "KEY = VALUE", "--mca KEY VALUE" and "-x NAME[=VALUE]".
// The last gives a setting named exportKey. As in Open MPI, a comment starts only at the beginning of a line,
// and quotes belong to the value.
func parseMCAFile(text, path string) []flags.Setting {
	if text == "" {
		return nil
	}
	form := regexp.MustCompile(`^(?:--?mca\s+(\w+)\s+|(-x)\s+|(\w+)\s*=\s*)(.*)$`)
	var parameters []flags.Setting
	inComment := false
	for i, line := range regexp.MustCompile(`\r\n?|\n`).Split(text, -1) {
		line = strings.TrimFunc(line, textfile.IsBlank)
		if inComment || strings.HasPrefix(line, "/*") {
			inComment = !strings.Contains(line, "*/")
			continue
		}
		if match := form.FindStringSubmatch(line); match != nil {
			key := match[1] + match[2] + match[3]
			parameters = append(parameters, flags.Setting{Name: key, Value: match[4], Origin: fmt.Sprintf("%s:%d: %s", path, i+1, key)})
		}
	}
	return parameters
}
