package sshclient

import "sync"

// A memo computes a value once for each key, however many hosts ask at a time.
type memo[V any] struct{ values sync.Map }

func (m *memo[V]) get(key string, compute func(key string) (V, error)) (V, error) {
	value, _ := m.values.LoadOrStore(key, sync.OnceValues(func() (V, error) { return compute(key) }))
	return value.(func() (V, error))()
}

// forget makes the next get compute afresh.
func (m *memo[V]) forget(key string) { m.values.Delete(key) }
