//go:build !cgo

package nvml

import "time"

func holdDriver() (release func()) { return func() {} }

func queryCards(func(time.Duration)) ([]card, string, error) {
	return nil, "", absentError("this gorun was built without cgo and cannot use NVIDIA's driver: rebuild it with CGO_ENABLED=1")
}

func queryReadings([]string) (map[string]reading, bool) { return nil, false }

func queryHealth(Parts) map[string]Health { return nil }

type watchedCards struct{}

func (*watchedCards) open([]string)          {}
func (*watchedCards) read(int, Parts) Health { return Health{} }
func (*watchedCards) listen()                {}
func (*watchedCards) xids() ([]Xid, bool)    { return nil, false }
func (*watchedCards) othersAreOpen() bool    { return false }
func (*watchedCards) close()                 {}
