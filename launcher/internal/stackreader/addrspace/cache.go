package addrspace

import "sync"

// cacheSize is the most entries that a cache holds. All of them together stay under about 10 MB.
const cacheSize = 8192

// A cache keeps answers about files for all processes and looks. When full, it starts afresh.
type cache[K comparable, V any] struct {
	mu      sync.Mutex
	entries map[K]V
}

// A fileAddress is an address of a file, as the file counts them.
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

// putIfAbsent stores a value unless there is one, and returns the one that stands.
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
