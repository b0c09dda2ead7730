package nvml

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/gorun-hpc/gorun/mapping/topology"
)

func TestCardsWithoutNVML(t *testing.T) {
	files := []string{"sys/module/nvidia/version", "550.54.15", "proc/driver/nvidia/capabilities/gpu4/mig/gi1/access", ""}
	m := &topology.Machine{}
	// Device files are numbered in an order of their own. The card with minor 1 is another container's.
	for i, c := range []struct{ minor, uuid string }{{"2", "GPU-a"}, {"1", "GPU-b"}, {"0", "GPU-????????"}, {"4", "GPU-d"}} {
		pci := fmt.Sprintf("0000:%d0:00.0", i+1)
		m.GPUs = append(m.GPUs, topology.GPU{Vendor: topology.NVIDIA, Device: topology.Device{PCI: pci, NUMA: []int{i}}})
		files = append(files, "proc/driver/nvidia/gpus/"+pci+"/information",
			"Model: \t\t Tesla T4\nGPU UUID: \t "+c.uuid+"\nBus Location: \t "+pci+"\nDevice Minor: \t "+c.minor+"\nGPU Excluded:\t No")
	}
	cards, version := cardsWithoutNVML(tree(t, append(files, "dev/nvidia0", "", "dev/nvidia2", "", "dev/nvidia4", "")...))
	replaceNVIDIA(m, cards)
	got := []string{version}
	for _, g := range m.GPUs {
		got = append(got, fmt.Sprintf("%d %v %s %s/%.11s", g.Ordinal, g.NUMA, g.Name, g.UUID, g.Fault))
	}
	if want := []string{"550.54.15", "0 [0] Tesla T4 GPU-a/", "1 [2] Tesla T4 /", "2 [3] Tesla T4 GPU-d/in MIG mode"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if cards, _ := cardsWithoutNVML(tree(t, files...)); len(cards) > 0 {
		t.Errorf("a container with no device files has %v", cards)
	}
}

func TestCardsOpenAtOnce(t *testing.T) {
	// No card opens until all have begun to, and the caller has been told.
	begun, told := make(chan struct{}, 8), make(chan struct{})
	answers := concurrently(8, openTimeout, func(time.Duration) {
		for range 8 {
			<-begun
		}
		close(told)
	}, func(card int) int {
		begun <- struct{}{}
		<-told
		return 10 * card
	})
	if len(answers) != 8 || answers[7] != 70 {
		t.Errorf("answers are %v", answers)
	}
}
