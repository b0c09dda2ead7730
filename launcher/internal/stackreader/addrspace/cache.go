package addrspace

import "sync"

// cacheSize is the most entries that a cache holds. All of them together stay under about 10 MB.
const cacheSize = 8192

// A cache holds facts about files, and is shared by all reads of all processes. When it is full, it is emptied.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// A fileAddress is an address in a file's own numbering, which does not depend on where the file is loaded.
type fileAddress struct {
	file    fileID
	address uint64
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, ok := c.entries[key]
	return value, ok
}

// putIfAbsent stores a value unless the key has one, and returns the value that the key has afterwards.
func (c *cache[K, V]) putIfAbsent(key K, value V) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, ok := c.entries[key]; ok {
		return earlier
	}
	if c.entries == nil || len(c.entries) >= cacheSize {
		c.entries = map[K]V{}
	}
	c.entries[key] = value
	return value
}
