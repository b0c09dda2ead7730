package sshclient

import "sync"

// A memo computes a value once for each key, however many hosts ask at a time.
type memo[V any] struct {
	mu     sync.Mutex
	values map[string]func() (V, error)
}

func (m *memo[V]) get(key string, compute func(key string) (V, error)) (V, error) {
	m.mu.Lock()
	value, ok := m.values[key]
	if !ok {
		if m.values == nil {
			m.values = map[string]func() (V, error){}
		}
		value = sync.OnceValues(func() (V, error) { return compute(key) })
		m.values[key] = value
	}
	m.mu.Unlock()
	return value()
}

// forget makes the next get compute afresh.
func (m *memo[V]) forget(key string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.values, key)
}
