package main

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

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

func helpOn(t *testing.T, topic string) string {
	var text strings.Builder
	if err := help.WriteTopic(&text, newCLI(), topic); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func TestHelpIsOneScreen(t *testing.T) {
	screens := map[string]string{"topics": helpOn(t, "topics")}
	for _, c := range everyCommand() {
		screens[c.Name] = info(t, c, "help")
		if helpOn(t, c.Name) != screens[c.Name] {
			t.Errorf("gorun help %s differs from its --help", c.Name)
		}
	}
	for _, group := range runCommand().SharedGroups() {
		if screens[group.Topic] != "" {
			t.Errorf("two topics are named %s", group.Topic)
		}
		if group.Topic != "torchrun" { // it has too many flags that are only accepted
			screens[group.Topic] = helpOn(t, group.Topic)
		}
	}
	for topic, text := range screens {
		if lines := strings.Count(text, "\n"); lines > 40 {
			t.Errorf("the help on %q has %d lines", topic, lines)
		}
	}
	screens["all"] = info(t, runCommand(), "help-all")
	for _, text := range screens {
		for line := range strings.SplitSeq(text, "\n") {
			if len(line) > 80 {
				t.Errorf("too wide: %s", line)
			}
		}
	}
}

func TestHelpTopics(t *testing.T) {
	for topic, want := range map[string]string{
		"topics": "restarts", "restarts": "--min-ranks N", "gpu-busy": "--gpu-busy auto|",
		"n": "--np N", "machinefile": "--hostfile FILE", "watch": "gpus --watch", "format": "topo --format text|",
	} {
		if text := helpOn(t, topic); !strings.Contains(text, want) {
			t.Errorf("the help on %s lacks %q:\n%s", topic, want, text)
		}
	}
	err := help.WriteTopic(io.Discard, newCLI(), "nothing")
	if err == nil || !strings.Contains(err.Error(), `no help on "nothing"`) || !strings.Contains(err.Error(), "restarts") {
		t.Errorf("an unknown topic gives %v", err)
	}
}

func TestHelpExamplesParse(t *testing.T) {
	t.Chdir(t.TempDir())
	t.Setenv("GORUN_CONFIG", "")
	if err := os.WriteFile("nodes.txt", []byte("node[1-4] slots=8\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	check := func(example, command string) {
		cli := newCLI()
		cli.DetachedID = "example" // so that a line with --detach is read to its end
		inv, err := cli.Parse(strings.Fields(example)[1:])
		if err != nil || inv.Command.Name != command {
			t.Errorf("%s: the command is %q, and the error %v", example, inv.Command.Name, err)
		}
	}
	for _, c := range everyCommand() {
		if len(c.Examples) == 0 {
			t.Errorf("gorun %s has no example", c.Name)
		}
		for _, example := range c.Examples {
			check(example, c.Name)
		}
	}
	for _, group := range runCommand().SharedGroups() {
		check(group.Example, "")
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
