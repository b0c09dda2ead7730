package draw

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/gorun-hpc/gorun/internal/text"
	"github.com/gorun-hpc/gorun/mapping/topology"
)

// maxRoutedRanks is the most ranks whose routes are worth reading.
const maxRoutedRanks = 256

// routes describes a router's answers in terms of ranks if each rank has a GPU, and otherwise in terms of GPUs.
type routes struct {
	*topology.Router
	noun    string
	numbers []int // the number to show for each of the router's ranks
}

// routes returns false if there are fewer than two GPUs, or ranks, to route between.
func (s scene) routes() (routes, bool) {
	gpus := s.UsableGPUs()
	r := routes{noun: "GPU", numbers: gpus}
	if n := len(s.ranks); n > 1 && n <= maxRoutedRanks && !slices.ContainsFunc(s.ranks, func(r Rank) bool { return len(r.GPUs) == 0 }) {
		r, gpus = routes{noun: "rank"}, nil
		for _, rank := range s.ranks {
			r.numbers, gpus = append(r.numbers, rank.Rank), append(gpus, rank.GPUs[0])
		}
	}
	var err error
	r.Router, err = topology.NewRouter(s.Machine, gpus)
	return r, err == nil && len(gpus) > 1
}

func (r routes) list(ranks []int, separator string) string {
	return text.Join(ranks, separator, func(rank int) string { return strconv.Itoa(r.numbers[rank]) })
}

func (r routes) members(g topology.Group) string {
	numbers := make([]int, len(g.Ranks))
	for i, rank := range g.Ranks {
		numbers[i] = r.numbers[rank]
	}
	return text.Numbered(r.noun, numbers)
}

func (r routes) ring() string {
	ring := r.Ring()
	ring = append(ring, ring[0])
	return r.list(ring, " → ") + r.slowest(ring)
}

// slowest returns the bandwidth of a path's slowest link, or "" if the path never leaves one card.
func (r routes) slowest(path []int) string {
	if !slices.ContainsFunc(path, func(rank int) bool { return r.Between(path[0], rank).Class != topology.ClassSame }) {
		return ""
	}
	return " (" + speed(r.Bandwidth(path)) + ")"
}

// tree lists each parent's children, from the first rank down.
func (r routes) tree() []string {
	children := make([][]int, len(r.numbers))
	for rank, parent := range r.Tree(0) {
		if parent >= 0 {
			children[parent] = append(children[parent], rank)
		}
	}
	var lines []string
	for queue := []int{0}; len(queue) > 0; queue = queue[1:] {
		if below := children[queue[0]]; len(below) > 0 {
			lines = append(lines, fmt.Sprint(r.numbers[queue[0]], " → ", r.list(below, ", ")))
			queue = append(queue, below...)
		}
	}
	return lines
}

// paths lists the paths from the first rank to the last rank of each group.
func (r routes) paths() []string {
	var lines []string
	for _, g := range r.Groups() {
		if path := r.Path(0, g.Ranks[len(g.Ranks)-1]); len(path) > 1 {
			lines = append(lines, r.list(path, " → ")+r.slowest(path))
		}
	}
	return lines
}

// groupNames has every class that a topology.Group can have.
var groupNames = [...]string{
	topology.ClassSame:   "one GPU",
	topology.ClassNVLink: "NVLink island",
	topology.ClassXGMI:   "XGMI island",
	topology.ClassPIX:    "PCIe switch",
}
