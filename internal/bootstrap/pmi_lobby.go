package bootstrap

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"net"
	"os"

	"golang.org/x/sys/unix"
)

// openLobby opens the socket on which a host's first rank hands the others their shared memory, when there is no agent to do it.
// Each visitor sends the CPUs that it may use, and gets the memfd and then a byte that says whether the host is oversubscribed.
func openLobby() (*net.UnixListener, error) {
	return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: "@gorun-" + rand.Text()})
}

// ownCPUs returns the CPUs that this process may use. On a machine with too many for a CPUSet it returns none.
// The host then counts as oversubscribed, which is slower but still correct.
func ownCPUs() (cpus unix.CPUSet) {
	_ = unix.SchedGetaffinity(0, &cpus)
	return cpus
}

// serveLobby creates the host's memory and gives it to that many other ranks.
func serveLobby(ctx context.Context, lobby *net.UnixListener, others int) (memory *os.File, oversubscribed bool, err error) {
	defer context.AfterFunc(ctx, func() { _ = lobby.Close() })()
	// A launcher may bind each rank to one CPU, so only all their sets together show whether there are enough.
	cpus := ownCPUs()
	var visitors []*net.UnixConn
	for len(visitors) < others {
		visitor, err := lobby.AcceptUnix()
		if err != nil {
			return nil, false, err
		}
		if _, err := PeerProcess(visitor); err != nil {
			_ = visitor.Close()
			continue
		}
		defer visitor.Close()
		defer context.AfterFunc(ctx, func() { _ = visitor.Close() })()
		var theirs unix.CPUSet
		if err := binary.Read(visitor, binary.NativeEndian, &theirs); err != nil {
			return nil, false, err
		}
		for i := range cpus {
			cpus[i] |= theirs[i]
		}
		visitors = append(visitors, visitor)
	}
	oversubscribed = others+1 > cpus.Count()

	fd, err := unix.MemfdCreate("gorun", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, false, err
	}
	memory = os.NewFile(uintptr(fd), "shared memory")
	for _, visitor := range visitors {
		_, _, err := visitor.WriteMsgUnix([]byte("\n"), unix.UnixRights(fd), nil)
		if err = errors.Join(err, binary.Write(visitor, binary.NativeEndian, oversubscribed)); err != nil {
			return nil, false, errors.Join(err, memory.Close())
		}
	}
	return memory, oversubscribed, nil
}

func visitLobby(ctx context.Context, name string) (memory *os.File, oversubscribed bool, err error) {
	dialed, err := new(net.Dialer).DialContext(ctx, "unix", name)
	if err != nil {
		return nil, false, err
	}
	conn := dialed.(*net.UnixConn)
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := PeerProcess(conn); err != nil {
		return nil, false, err
	}
	if err := binary.Write(conn, binary.NativeEndian, ownCPUs()); err != nil {
		return nil, false, err
	}
	files, err := ReceiveFiles(conn)
	if err != nil || len(files) != 1 {
		return nil, false, errors.Join(errors.New("the host's first rank sent no memory"), err)
	}
	if err := binary.Read(conn, binary.NativeEndian, &oversubscribed); err != nil {
		return nil, false, errors.Join(err, files[0].Close())
	}
	return files[0], oversubscribed, nil
}
