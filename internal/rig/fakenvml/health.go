package fakenvml

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

//go:embed testdata/change.sh
var changeScript []byte

// Health is the state in which a card begins. Each comment starts with the state's name for [Change].
type Health struct {
	Hangs               bool   // hangs: it can be opened, and then no call on it returns
	Recovery            int    // recovery: the driver's recovery action, such as 1 for a reset and 2 for a reboot
	Uncorrected         int    // uncorrected: memory errors since the driver was loaded
	LifetimeUncorrected int    // lifetime-uncorrected: those before that
	RemapPending        bool   // remap-pending
	RemapFailed         bool   // remap-failed
	NoECC               bool   // no-ecc: it counts no memory errors, but still answers about remapping
	Clock               int    // clock: in MHz; 1980 if 0
	ClockReasons        uint64 // clock-reasons: NVML's mask
	LinksDown           int    // links-down: how many of its NVLinks are
	PCIeWidth           int    // pcie-width: SlotWidth if 0
	SlotWidth           int    // slot-width: 16 if 0
}

// A Port is an InfiniBand port. A rank changes its counters with the script that [Change] describes.
type Port struct {
	Down     bool
	Counters map[string]string // the contents of files in counters; the others hold 0
}

// Change sets a state of a card until the next Describe. Besides those of [Health] there are "lost", "link-errors" and
// "xid", which raises one. A rank does the same with a script, which is described in testdata/change.sh:
//
//	"$FAKE_NVML_DIR/change" recovery 1 xid 95
func Change(dir, host string, card int, state string, value int) error {
	file, err := os.OpenFile(filepath.Join(dir, "changes"), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(file, cmp.Or(host, "*"), card, state, value)
	return errors.Join(err, file.Close())
}

func (h Health) appendStates(text []byte) []byte {
	slot := cmp.Or(h.SlotWidth, 16)
	for name, value := range map[string]any{
		"hangs": bit(h.Hangs), "recovery": h.Recovery, "uncorrected": h.Uncorrected, "lifetime-uncorrected": h.LifetimeUncorrected,
		"remap-pending": bit(h.RemapPending), "remap-failed": bit(h.RemapFailed), "no-ecc": bit(h.NoECC),
		"clock": cmp.Or(h.Clock, 1980), "clock-reasons": h.ClockReasons, "links-down": h.LinksDown,
		"pcie-width": cmp.Or(h.PCIeWidth, slot), "slot-width": slot,
	} {
		text = fmt.Appendln(text, "state", name, value)
	}
	return text
}

// resetChanges makes the files through which health is changed. Test hosts may log in as another user, so anyone may write them.
func resetChanges(dir string, hosts map[string]Host) error {
	watched := filepath.Join(dir, "watched")
	err := cmp.Or(os.MkdirAll(watched, 0o777), os.Chmod(watched, 0o777), writeForAll(filepath.Join(dir, "changes"), ""), writeScript(dir))
	for name, host := range hosts {
		for i, port := range host.Ports {
			err = cmp.Or(err, port.write(filepath.Join(Sysfs(dir, name), fmt.Sprintf("class/infiniband/mlx5_%d/ports/1", i))))
		}
	}
	return err
}

// writeScript holds off forks while the script is open for writing, since a child that had it open would make it "busy".
func writeScript(dir string) error {
	path := filepath.Join(dir, "change")
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	return os.WriteFile(path, changeScript, 0o755)
}

// Sysfs returns the directory that holds a host's Ports. [Variables] gives every host those of AnyHost, and a test
// gives a host its own by setting SYSFS_PATH to this there.
func Sysfs(dir, host string) string { return filepath.Join(dir, host+"sys") }

func (p Port) write(dir string) error {
	state := "4: ACTIVE\n"
	if p.Down {
		state = "1: DOWN\n"
	}
	err := cmp.Or(os.MkdirAll(filepath.Join(dir, "counters"), 0o755), writeForAll(filepath.Join(dir, "state"), state))
	for _, name := range []string{"link_downed", "link_error_recovery", "symbol_error", "local_link_integrity_errors", "excessive_buffer_overrun_errors"} {
		err = cmp.Or(err, writeForAll(filepath.Join(dir, "counters", name), cmp.Or(p.Counters[name], "0")+"\n"))
	}
	return err
}

func writeForAll(path, content string) error {
	return cmp.Or(os.WriteFile(path, []byte(content), 0o666), os.Chmod(path, 0o666))
}
