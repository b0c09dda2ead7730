package ucx

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/internal/dl"
	"github.com/gorun-hpc/gorun/internal/hostnet"
)

// forcedSettings override the user's environment and ucx.conf. Keep docs/reference/networks.md in step.
var forcedSettings = map[string]string{
	// UCX caches registrations by address, and learns of freed pages by hooking libc. Go frees pages by system calls of
	// its own, so a new slice at an old address would be sent from the old pages.
	"UCX_RCACHE_ENABLE":  "n",
	"UCX_IB_REG_METHODS": "direct",
	"UCX_GVA_ENABLE":     "off",
	"UCX_MEMTYPE_CACHE":  "n",
	"UCX_MEM_EVENTS":     "n",
	// Signals belong to Go's runtime, which turns some into panics.
	"UCX_HANDLE_ERRORS": "none",
	"UCX_ERROR_SIGNALS": "",
	"UCX_DEBUG_SIGNO":   "0",
}

// defaultSettings apply unless the environment already has them.
var defaultSettings = map[string]string{
	"UCX_WARN_UNUSED_ENV_VARS": "n", // no single version of UCX knows all of forcedSettings
	"UCX_LOG_FILE":             "stderr",
	"UCX_VFS_ENABLE":           "n",
	// This is also the most that one system call sends. It fits a piece of a collective, with UCX's header.
	"UCX_TCP_RX_SEG_SIZE": "264K",
	"UCX_TCP_TX_SEG_SIZE": "8K", // UCX's default; it refuses to start if ucx.conf makes this exceed the RX size
}

// exportSettings changes C's environment, which UCX reads as it loads. Go's copy, which child processes get, stays as it is.
func exportSettings() error {
	allowed, err := hostnet.PortsFromEnvironment()
	if err != nil {
		return err
	}
	settings := maps.Clone(forcedSettings)
	if allowed != (hostnet.PortRange{}) {
		settings["UCX_TCP_PORT_RANGE"] = allowed.String()
	}
	for overwrite, table := range []map[string]string{defaultSettings, settings} {
		for name, value := range table {
			if dl.C().Setenv(name, value, int32(overwrite)) != 0 {
				return fmt.Errorf("there is no memory to set %s", name)
			}
		}
	}
	return nil
}

// chooseDevices returns the settings that name a rank's devices and transports, within those that the user allows.
// UCX's TCP port would give anyone access to the rank's memory, so a rank with RDMA gets it only if the user asks for it.
func chooseDevices(options Options, interfaces []string) (map[string]string, error) {
	live, usersTransports := options.Ports, os.Getenv("UCX_TLS")
	var allowed []string
	// Under --iface, gorun itself sets UCX_NET_DEVICES, and lists every RDMA port in it.
	if list := os.Getenv("UCX_NET_DEVICES"); list != "" && list != "all" {
		if strings.HasPrefix(list, "^") { // all devices but these, which UCX works out
			if len(live) > 0 && usersTransports == "" {
				return map[string]string{"TLS": "ib"}, nil
			}
			return nil, nil
		}
		allowed = strings.Split(list, ",")
		live = slices.DeleteFunc(slices.Clone(live), func(p hostnet.RDMAPort) bool { return !slices.Contains(allowed, p.String()) })
		if len(live) == 0 {
			return nil, nil
		}
	}
	devices, transports := portsOf(options.NIC, live), "ib"
	namesTCP := !strings.HasPrefix(usersTransports, "^") && slices.Contains(strings.Split(usersTransports, ","), "tcp")
	switch {
	case namesTCP && allowed != nil:
		devices = append(devices, slices.DeleteFunc(allowed, func(device string) bool { return strings.Contains(device, ":") })...)
	case namesTCP || len(devices) == 0:
		local, err := hostnet.Addresses(interfaces)
		if err != nil {
			return nil, err
		}
		if len(local) == 0 {
			return nil, errors.New("no network interface is up")
		}
		devices, transports = append(devices, local[0].Interface), "tcp"
	}
	settings := map[string]string{"NET_DEVICES": strings.Join(devices, ",")}
	if usersTransports == "" {
		settings["TLS"] = transports
	}
	return settings, nil
}

// portsOf names the live ports of a NIC or, if it has none, all of them.
func portsOf(nic string, live []hostnet.RDMAPort) (names []string) {
	planned := slices.ContainsFunc(live, func(p hostnet.RDMAPort) bool { return p.Device == nic })
	for _, port := range live {
		if !planned || port.Device == nic {
			names = append(names, port.String())
		}
	}
	return names
}

// minLockable is how much memory a rank must be allowed to lock. Each buffer is locked while it moves, and the usual limit of 8 MiB
// would let a job start and then fail it at its first large message.
const minLockable = 1 << 30

const lockRemedy = "raise the limit on locked memory (ulimit -l unlimited; memlock in limits.conf, or LimitMEMLOCK for slurmd)"

// allowLocking raises the limit on locked memory as far as it goes, and returns an error if that is too little.
func allowLocking() error {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return err
	}
	limit.Cur = limit.Max
	if err := unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit); err != nil {
		return err
	}
	var held [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &held[0]) // on failure, none is held
	if limit.Max < minLockable && held[0].Effective&(1<<unix.CAP_IPC_LOCK) == 0 {
		return fmt.Errorf("it may lock only %d KiB; %s", limit.Max>>10, lockRemedy)
	}
	return nil
}
