package proctree

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// startScript runs a script, and returns its shell and the process whose id it prints.
func startScript(t *testing.T, script string) (shell, printed Process) {
	t.Helper()
	cmd := exec.Command("sh", "-c", script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, errIn := cmd.StdinPipe()
	output, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})
	var pid int
	if _, err := fmt.Fscan(output, &pid); err != nil {
		t.Fatal(err)
	}
	shell, _ = Read(cmd.Process.Pid)
	printed, _ = Read(pid)
	return shell, printed
}

// TestMain lets the test program stand for a rank's program, which prints its id and waits.
func TestMain(m *testing.M) {
	if len(os.Args) == 2 && os.Args[1] == "program" {
		fmt.Println(os.Getpid())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	os.Exit(m.Run())
}

func TestTheProgramIsFoundBelowWrappersAndBesideUtilities(t *testing.T) {
	t.Setenv("PROGRAM", os.Args[0])
	for _, script := range []string{
		`exec "$PROGRAM" program`,
		`"$PROGRAM" program; true`,
		`sh -c '"$PROGRAM" program; true' | cat`,
		`sleep 100 & "$PROGRAM" program; true`,
	} {
		shell, program := startScript(t, script)
		tree := Scan()
		if got := tree.Program(shell); got.PID != program.PID {
			t.Errorf("%s: the program is %s", script, got.Name)
		}
		if got := tree.Recipients(shell, syscall.SIGUSR1); len(got) != 1 || got[0].PID != program.PID {
			t.Errorf("%s: a signal goes to %v", script, got)
		}
	}
}

func TestChildrenAreReapedInTheOrderOfTheirExits(t *testing.T) {
	if fd, err := unix.PidfdOpen(os.Getpid(), 0); err != nil {
		t.Skip("this kernel has no pidfds")
	} else {
		_ = unix.Close(fd)
	}
	reaper := NewReaper()
	defer reaper.Close()
	var pids []int
	for range 3 {
		shell, _ := startScript(t, "echo $$; read line")
		reaper.Watch(shell.PID)
		pids = append(pids, shell.PID)
	}
	want := []int{pids[2], pids[0], pids[1]}
	for _, pid := range want {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		for errors.Is(unix.Waitid(unix.P_PID, pid, nil, unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
		}
	}
	var got []int
	reaper.Reap(func(pid int, _ syscall.WaitStatus) { got = append(got, pid) }, nil)
	if !slices.Equal(got, want) {
		t.Errorf("reaped %v, want %v", got, want)
	}
}
