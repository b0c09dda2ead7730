//go:build !cgo

package nvml

import "time"

func holdDriver() (release func()) { return func() {} }

func queryCards(func(time.Duration)) ([]card, string, error) {
	return nil, "", absentError("this gorun was built without cgo and cannot use NVIDIA's driver: rebuild it with CGO_ENABLED=1")
}

func queryReadings([]string) (map[string]reading, bool) { return nil, false }

func queryCard(string) map[string]reading { return nil }

// AllowClosing has no effect without cgo.
func AllowClosing() {}

func queryHealth(Parts) map[string]Health { return nil }

// A Watch follows the health of some cards. Without cgo it learns nothing, and its methods have no effect.
type Watch struct{}

func OpenWatch([]string) *Watch       { return &Watch{} }
func (*Watch) Read(int, Parts) Health { return Health{} }
func (*Watch) Listen()                {}
func (*Watch) Xids() ([]Xid, bool)    { return nil, false }
func (*Watch) CloseOtherCards()       {}
func (*Watch) Close()                 {}
