package testenv

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
)

// Compiled returns the content of the file that build makes. Many test binaries need the same file, so it is kept in
// the user's cache, and built again only if variant or a source changes. sources are glob patterns relative to Root.
func Compiled(build func(dir string, flags ...string) (string, error), variant string, sources ...string) ([]byte, error) {
	key := sha256.New()
	fmt.Fprintln(key, runtime.GOARCH, variant)
	for _, pattern := range sources {
		paths, _ := filepath.Glob(filepath.Join(Root(), pattern))
		if len(paths) == 0 {
			return nil, fmt.Errorf("no source matches %s", pattern)
		}
		for _, path := range paths {
			text, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			fmt.Fprintln(key, len(text), string(text))
		}
	}
	cache, err := os.UserCacheDir()
	cache = filepath.Join(cache, "gorun-test")
	if err != nil || os.MkdirAll(cache, 0o700) != nil {
		cache = builds.dir
	}
	kept := filepath.Join(cache, fmt.Sprintf("%x", key.Sum(nil)))
	if content, err := os.ReadFile(kept); err == nil {
		return content, nil
	}
	dir, err := os.MkdirTemp(cache, "build-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	path, err := build(dir)
	if err != nil {
		return nil, err
	}
	content, err := os.ReadFile(path)
	if err == nil && cache != "" {
		err = os.Rename(path, kept)
	}
	return content, err
}
