package code

import (
	"testing"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

func TestFileInWorkDirOfAScriptElsewhere(t *testing.T) {
	home := writeFiles(t, map[string]string{"best.pt": "", "ml/a": ""})
	tools := writeFiles(t, map[string]string{"clean.sh": "rm *.pt", "own.sh": "conda activate ml\ncd \"$(dirname \"$0\")\"\nrm *.pt >log"})
	for script, want := range map[string]string{"clean.sh": "*.pt", "own.sh": ""} {
		command := Command{Program: wire.Program{Args: []string{"sh", tools + "/" + script}}, WorkDir: home, Getenv: func(string) string { return "" }}
		if got := command.FileInWorkDir(); got != want {
			t.Errorf("%s: got %q, want %q", script, got, want)
		}
	}
}

func TestFileInWorkDir(t *testing.T) {
	dir := writeFiles(t, map[string]string{
		"best.pt": "", "checkpoints/a": "", "run0/a": "", "rank.py": "", ".hidden": "", ".git/HEAD": "", "Makefile": "",
	})
	env := map[string]string{"OUT": "checkpoints", "SCRATCH": "/scratch"}
	for text, want := range map[string]string{
		"rm -rf *.pt":                            "*.pt",
		"rm -rf ./*":                             "./*",
		`rm "check"*/a`:                          "check*/a",
		"for f in [!a]*.pt; do rm $f; done":      "[!a]*.pt",
		"rm -rf $OUT":                            "checkpoints",
		"rm {best,last}.pt":                      "{best,last}.pt",
		"rm best$N.pt":                           "best*.pt",
		"rm $(ls *.pt)":                          "*.pt",
		`rm -rf "$PWD"/x`:                        "$PWD/x",
		"find . -delete":                         ".",
		"find -name '*.tmp' -delete":             ".",
		"git clean -fdx":                         ".git",
		"make clean":                             "Makefile",
		"hostname >result.txt":                   "result.txt",
		"hostname >>$GORUN_RANK.log":             "*.log",
		"(cd /tmp; ls); rm *":                    "*",
		"timeout 5 bash -c 'rm *.pt'":            "*.pt",
		`python -c 'print(glob.glob("*.pt"))'`:   "*.pt",
		"rm *.tmp *hidden /scratch/* $SCRATCH/*": "",
		"rm $NOT_SET/* ~/*.pt":                   "",
		"date; cd /scratch && rm * >log":         "",
		"ls >/dev/null 2>&1 >$LOG >$D/x >&2":     "",
		`echo "*" \* $((2 * 3)) $? $PWD rank$N`:  "",
		"hostname | cut -d . -f 1":               "",
		"case $A in *) ;; b*) ;; esac":           "",
		"[[ a > b ]]; (( a > 2 ))":               "",
		`python -c "print(2 * 3 > 1)"`:           "",
		"python <<END\nprint(2 * 3 > 1)\nEND":    "",
		"find /scratch -name '*.pt'":             "",
		"sleep ${N}s; ping -c1 rank$N":           "",
		"grep . /sys/class/net/*/mtu":            "",
		"/bin/echo $PWD $(basename $PWD)":        "",
		"rm -r run$GORUN_RANK":                   "run*",
		"ps aux | grep -c run0":                  "",
		"ps | grep -e rank.py -A 1 -e run0":      "",
		"kill $(pgrep -f rank.py); date":         "",
		"ps | awk '$1 == run0' | sed run0/d":     "",
		"grep -c run0 /var/log/x":                "",
		"grep run0 run0":                         "run0",
		"grep -c x best.pt":                      "best.pt",
		"ps | grep -f best.pt":                   "best.pt",
		"ps | grep x <best.pt":                   "best.pt",
		"sed -i s/a/b/ $OUT/a":                   "checkpoints/a",
		"t=$(mktemp); date >$t.log":              "",
		"date >$(hostname).log":                  "*.log",
		"echo $(( (1+(2)) * 3 ))":                "",
		"all=(*.pt); rm ${all[0]}":               "*.pt",
		"git --version; make -C /src":            "",
	} {
		command := Command{Program: wire.Program{Args: []string{"sh", "-c", text}}, WorkDir: dir, Getenv: func(name string) string { return env[name] }}
		if got := command.FileInWorkDir(); got != want {
			t.Errorf("%s: got %q, want %q", text, got, want)
		}
	}
}
