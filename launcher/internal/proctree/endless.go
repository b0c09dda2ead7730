package proctree

import (
	"slices"
	"strings"
)

// services are daemons that tools start on demand. The last name is how the kernel shortens those of NVIDIA's MPS.
var services = strings.Fields("gpg-agent dirmngr keyboxd scdaemon ssh-agent dbus-daemon dbus-launch nvidia-cuda-mps")

// IsService reports whether the process is known to only serve others. It has no work of its own to finish, and so may never exit.
func (p Process) IsService() bool {
	return p.is(services) || p.Name == "ssh" && sshRunsNoCommand(p.arguments())
}

// IsMonitor reports whether the process is an nvidia-smi that samples the GPUs until it is ended.
func (p Process) IsMonitor() bool {
	return p.Name == "nvidia-smi" && slices.ContainsFunc(p.arguments(), func(word string) bool {
		return word == "dmon" || word == "pmon" || strings.HasPrefix(word, "-l") || strings.HasPrefix(word, "--loop")
	})
}

// sshRunsNoCommand reports whether a command line is that of a ControlMaster, a tunnel (-N) or a proxy (-W).
func sshRunsNoCommand(arguments []string) bool {
	const flagsWithValue = "BbcDEeFIiJLlmOoPpQRSWw"
	if strings.Contains(arguments[0], " [mux]") {
		return true
	}
	sawHost := false
	for i := 1; i < len(arguments) && arguments[i] != "--"; i++ {
		flags, isFlag := strings.CutPrefix(arguments[i], "-")
		if !isFlag {
			if sawHost { // the remote command begins here
				return false
			}
			sawHost = true
			continue
		}
		if last := strings.IndexAny(flags, flagsWithValue); last >= 0 {
			if last == len(flags)-1 { // the value is the next word
				i++
			}
			flags = flags[:last+1]
		}
		if strings.ContainsAny(flags, "NW") {
			return true
		}
	}
	return false
}
