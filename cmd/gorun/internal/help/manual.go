package help

import (
	"fmt"
	"io"
	"strings"

	"github.com/gorun-hpc/gorun/cmd/gorun/internal/flags"
	"github.com/gorun-hpc/gorun/cmd/gorun/internal/options"
	"github.com/gorun-hpc/gorun/internal/text"
)

const tagline = "run a parallel job on a cluster, with a GPU for each rank"

// roff escapes text for a manual page.
var roff = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "~", `\(ti`).Replace

// writeManual writes gorun(1).
func writeManual(w io.Writer, cli *options.CLI) {
	fmt.Fprintf(w, ".TH GORUN 1 \"\" \"gorun %s\"\n.SH NAME\ngorun \\- %s\n.SH SYNOPSIS\n.nf\n", roff(version(cli)), tagline)
	for _, c := range allCommands(cli) {
		fmt.Fprintln(w, roff(usage(c)))
	}
	fmt.Fprint(w, ".fi\n"+manualDescription+".SH OPTIONS\nA long flag may be written with one dash or two.\n")
	for _, group := range cli.Main.Groups() {
		fmt.Fprintln(w, ".SS "+group.Title)
		writeManualFlags(w, group.Flags)
	}
	fmt.Fprintln(w, ".SH COMMANDS")
	for _, c := range cli.Subcommands {
		fmt.Fprintf(w, ".SS gorun %s\n%s\n", c.Name, roff(sentence(c.Summary)))
		if groups := c.SharedGroups(); len(groups) > 0 {
			title := func(g flags.Group) string { return `\fI` + roff(g.Title) + `\fR` }
			fmt.Fprintf(w, "It takes the flags under %s.\n", text.Join(groups, "; ", title))
		}
		writeManualFlags(w, c.Flags)
	}
	fmt.Fprint(w, manualEnd)
}

func writeManualFlags(w io.Writer, list []flags.Flag) {
	for _, f := range list {
		fmt.Fprintf(w, ".TP\n\\fB%s\\fR\n\\&%s\n", roff(Synopsis(f)), roff(withAliases(f)))
	}
}

const manualDescription = `.SH DESCRIPTION
.B gorun
starts copies of a program, called ranks, on the hosts of a cluster.
It gives each rank a GPU of its own and the cores next to it, and ends the whole job when a rank fails.
It runs Go programs that use its collective package, MPI programs and PyTorch programs.
.PP
Hosts come from a hostfile, from \fB\-\-host\fR, or from the scheduler's allocation.
With none, this machine runs the job.
A line of a hostfile is
.PP
.EX
[user@]host[:slots] [slots=N] [max_slots=N] [gpus=N] [port=N] [user=U]
.EE
.PP
where a host may be a range such as n[01\-04,9].
A name alone gets a slot for each GPU, or for each core if it has none.
`

const manualEnd = `.SH ENVIRONMENT
Every rank gets GORUN_RANK, GORUN_SIZE, GORUN_LOCAL_RANK, GORUN_LOCAL_SIZE, GORUN_NODE_RANK, GORUN_HOST,
GORUN_GPUS, GORUN_DEVICE and GORUN_NIC.
A rank with a GPU gets CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES.
.PP
GORUN_CONFIG lists the files to read in place of those below, with colons between; if it is empty, none is read.
gorun also obeys, or warns of, the variables that are addressed to mpirun and mpiexec, such as MPIEXEC_TIMEOUT.
.SH FILES
.TP
.I /etc/gorun/config.toml
The site's defaults. The keys are the long flags, with _ for \-.
.TP
.I ${XDG_CONFIG_HOME:\-\(ti/.config}/gorun/config.toml
The user's, which override the site's. A flag or a mapping file overrides both.
.TP
.IR \(ti/.ssh/config ", " \(ti/.ssh/known_hosts
How to log in to hosts, and their keys.
.TP
.I ${XDG_CACHE_HOME:\-\(ti/.cache}/gorun
On each host, the copies of gorun that were sent there.
.TP
.I ${XDG_STATE_HOME:\-\(ti/.local/state}/gorun/jobs
The records of jobs, with the output of detached ones.
.TP
.I ${XDG_STATE_HOME:\-\(ti/.local/state}/gorun/work
On each host, the working directories of jobs with staged files, and what their ranks wrote there.
.SH SIGNALS
.TP
.B INT, TERM, HUP, QUIT
End the job. Ranks are asked to stop, and are killed after \fB\-\-grace\fR.
.TP
.B USR1, USR2
Go to every rank's program.
.TP
.B TSTP
Suspends the job, until CONT.
.SH EXIT STATUS
That of the first rank to fail, with 128+N for signal N; or
.TP
.B 1
a rank joined the job and exited 0 without Close or MPI_Finalize
.TP
.B 2
bad flags, files or plan
.TP
.B 124
the time limit was reached, or the job hung
.TP
.B 126, 127
the program cannot run, or is missing
.TP
.B 141
the reader of the output left
.TP
.B 255
a host is unreachable or lost
.SH EXAMPLES
.EX
gorun \-n 40 \-\-hostfile nodes.txt ./app
gorun map \-\-hostfile nodes.txt \-\-map\-by node
gorun \-\-torch \-\-hostfile nodes.txt python train.py
.EE
.SH SEE ALSO
The docs directory of gorun's source or archive.
`
