package pool

import (
	"crypto/sha256"
	"encoding/json"
	"sync"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

// machines remembers each host's latest hardware, since the tasks of a sweep are all sent the same description of it.
var machines sync.Map // decodedMachine by address

type decodedMachine struct {
	hash    [sha256.Size]byte // of its JSON
	machine *topology.Machine
}

// decodeMachine returns what an agent's JSON describes. The result must not be changed.
func decodeMachine(host address, data []byte) (machine *topology.Machine, err error) {
	hash := sha256.Sum256(data)
	stored, _ := machines.Load(host)
	if latest, ok := stored.(decodedMachine); ok && latest.hash == hash {
		return latest.machine, nil
	}
	if err := json.Unmarshal(data, &machine); err != nil {
		return nil, err
	}
	machines.Store(host, decodedMachine{hash, machine})
	return machine, nil
}
