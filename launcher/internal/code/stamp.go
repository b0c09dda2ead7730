package code

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/gorun-hpc/gorun/launcher/internal/wire"
)

const zfsMagic = 0x2fc12fc1

// localFileSystems are the types of which it is known that only one machine has them mounted.
var localFileSystems = []uint32{
	unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.F2FS_SUPER_MAGIC, zfsMagic,
	unix.TMPFS_MAGIC, unix.RAMFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC, unix.SQUASHFS_MAGIC,
}

// BootID identifies the running kernel.
var BootID = sync.OnceValue(func() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
})

// StampOf returns the stamp of a regular file.
func StampOf(path string) (wire.Stamp, error) {
	// An NFS client may answer stat from its cache, but asks the server when the file is opened.
	if file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil { // it must not wait for a pipe's writer
		defer file.Close()
	}
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return wire.Stamp{}, err
	}
	var system unix.Statfs_t
	isLocal := unix.Statfs(path, &system) != nil || slices.Contains(localFileSystems, uint32(system.Type))
	return newStamp(&stat, isLocal), nil
}

func newStamp(stat *unix.Stat_t, isLocal bool) wire.Stamp {
	stamp := wire.Stamp{Size: stat.Size, ModTime: stat.Mtim.Nano(), ChangeTime: stat.Ctim.Nano(), Inode: stat.Ino}
	if isLocal {
		stamp.Device = BootID() + "/" + strconv.FormatUint(stat.Dev, 10)
	}
	return stamp
}

// hasStamp reports whether a file still has a stamp that was taken on this host. For a local file that takes one stat.
func hasStamp(path string, stamp wire.Stamp) bool {
	if stamp.Device == "" {
		present, err := StampOf(path)
		return err == nil && present == stamp
	}
	var stat unix.Stat_t
	return unix.Stat(path, &stat) == nil && newStamp(&stat, true) == stamp
}

// SameFile reports whether two stamps, which may come from two hosts, are of one file in one state.
// A file server sees as local what its clients see as shared.
func SameFile(a, b wire.Stamp) bool {
	if a.Device == "" || b.Device == "" {
		a.Device, b.Device = "", ""
	}
	return a == b
}

// Hash returns the hash of a file that was examined on this host, or "" if it cannot be read or has changed since.
func Hash(ctx context.Context, file wire.CodeFile) string {
	hash, err := HashFile(ctx, file.Path)
	if err != nil || !hasStamp(file.Path, file.Stamp) {
		return ""
	}
	return hash
}

// HashFile returns the SHA-256 of a file's content, in hex.
func HashFile(ctx context.Context, path string) (string, error) {
	return HashStart(ctx, path, math.MaxInt64)
}

// HashStart is like HashFile for the first size bytes of a file. It suits a file that may grow meanwhile, such as a log.
func HashStart(ctx context.Context, path string, size int64) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	hash := sha256.New()
	_, err = io.Copy(hash, io.LimitReader(file, size))
	return hex.EncodeToString(hash.Sum(nil)), err
}

// Versions returns a string for each copy of a file, and equal strings for copies with equal content.
//
// It calls readHash, with the index of a copy, only where stamps and sizes leave that open, and then once for
// each distinct file, all at the same time. It stores the hashes that it learns in copies.
func Versions(copies []*wire.CodeFile, readHash func(i int) string) []string {
	stamps := commonStamps(copies)
	hashes := map[wire.Stamp]string{}
	first := map[wire.Stamp]int{}
	filesOfSize := map[int64]int{}
	for i, stamp := range stamps {
		if _, seen := first[stamp]; !seen {
			first[stamp] = i
			filesOfSize[stamp.Size]++
		}
		if copies[i].Hash != "" {
			hashes[stamp] = copies[i].Hash
		}
	}

	var reading sync.WaitGroup
	for stamp, i := range first {
		if hashes[stamp] == "" && filesOfSize[stamp.Size] > 1 {
			reading.Go(func() { copies[i].Hash = readHash(i) })
		}
	}
	reading.Wait()

	versions := make([]string, len(copies))
	for i, file := range copies {
		if file.Hash == "" {
			file.Hash = cmp.Or(hashes[stamps[i]], copies[first[stamps[i]]].Hash)
		}
		versions[i] = file.Hash
		if file.Hash == "" {
			versions[i] = fmt.Sprint(stamps[i])
		}
	}
	return versions
}

// commonStamps returns the copies' stamps, changed so that those of one file are equal. See SameFile.
func commonStamps(copies []*wire.CodeFile) []wire.Stamp {
	shared := map[wire.Stamp]bool{}
	for _, file := range copies {
		shared[file.Stamp] = file.Stamp.Device == ""
	}
	stamps := make([]wire.Stamp, len(copies))
	for i, file := range copies {
		stamps[i] = file.Stamp
		stamps[i].Device = ""
		if !shared[stamps[i]] {
			stamps[i] = file.Stamp
		}
	}
	return stamps
}
