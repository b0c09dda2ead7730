package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/help"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/rig/testenv"
)

func everyCommand() []options.Command { return append(newCLI().Subcommands, runCommand()) }

func info(t *testing.T, c options.Command, what string) string {
	var text strings.Builder
	if err := help.Write(&text, newCLI(), c, what); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestHelpIsOneScreen(t *testing.T) {
	for _, c := range everyCommand() {
		lines := strings.Split(info(t, c, "help"), "\n")
		if len(lines) > 40 {
			t.Errorf("the help of %q has %d lines", c.Name, len(lines))
		}
		for _, line := range lines {
			if len(line) > 80 {
				t.Errorf("too wide: %s", line)
			}
		}
	}
}

func TestEveryFlagIsDocumented(t *testing.T) {
	page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", "reference", "command.md"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range everyCommand() {
		var all []flags.Flag
		for _, group := range c.Groups() {
			all = append(all, group.Flags...)
		}
		for _, f := range all {
			for _, name := range append([]string{f.Name}, f.Aliases...) {
				if !strings.Contains(string(page), "`--"+name+"`") && !strings.Contains(string(page), "`--"+name+" ") {
					t.Errorf("docs/reference/command.md lacks --%s", name)
				}
			}
		}
	}
}

// Each generated file is given to the program that reads it.
func TestGeneratedFiles(t *testing.T) {
	for kind, c := range map[string]struct {
		program string
		args    []string
		want    string
	}{
		"man": {"groff", []string{"-man", "-ww", "-Tascii", "-P-cbou", "gorun"}, "--gpus-per-rank N"},
		"bash": {"bash", []string{"-c", `. ./gorun; COMP_WORDS=(gorun map --format t); COMP_CWORD=3; _gorun; echo "${COMPREPLY[*]}"
			COMP_WORDS=(gorun --launcher = l); _gorun; echo "${COMPREPLY[*]}"
			COMP_WORDS=(gorun --mpi =); COMP_CWORD=2; _gorun; echo "${COMPREPLY[*]}"`},
			"table toml\nlsf local\nauto pmi pmix none"},
		"zsh": {"zsh", []string{"-fc", `_arguments() { print -l -- $@ }; words=(gorun map ""); CURRENT=3; . ./gorun`},
			":(table summary json toml)"},
		"fish": {"fish", []string{"--no-config", "-c", `source ./gorun; complete -C "gorun --launcher l"`}, "local"},
	} {
		t.Run(kind, func(t *testing.T) {
			cmd := exec.Command(testenv.Program(t, c.program), c.args...)
			cmd.Dir = t.TempDir()
			cmd.Env = append(os.Environ(), "HOME="+cmd.Dir)
			if err := os.WriteFile(filepath.Join(cmd.Dir, "gorun"), []byte(info(t, runCommand(), kind)), 0o600); err != nil {
				t.Fatal(err)
			}
			var complaints strings.Builder
			cmd.Stderr = &complaints
			if out, err := cmd.Output(); err != nil || complaints.Len() > 0 || !strings.Contains(string(out), c.want) {
				t.Errorf("%v, %s; want %q in:\n%s", err, &complaints, c.want, out)
			}
		})
	}
}
