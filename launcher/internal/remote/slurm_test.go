package remote

import (
	"maps"
	"testing"
)

func TestParseJob(t *testing.T) {
	const text = `JobId=8 ArrayJobId=7 ArrayTaskId=1 JobName=other
     Nodes=n9 CPU_IDs=0 Mem=0 GRES=gpu:8(IDX:0-7)

JobId=7 ArrayJobId=7 ArrayTaskId=2 JobName=ours
   NumNodes=6 NumCPUs=3
   JOB_GRES=gpu:9
     Nodes=n1 CPU_IDs=0-3 Mem=0 GRES=gpu:2(IDX:0-1)
     Nodes=n[2-3],m1 CPU_IDs=0 Mem=0 GRES=gpu:a100:1(IDX:0)
     Nodes=n4 CPU_IDs=0 Mem=0 GRES=nic:1(IDX:0),gpu:1g.5gb:3(IDX:0,2-3),gpu:v100:1(IDX:1)
     Nodes=n5 CPU_IDs=0 Mem=0 GRES=
     Nodes=n6 CPU_IDs=0 Mem=0 GRES=gpu(IDX:0-3),gpu:2080(IDX:5)
`
	got, err := parseJob(text, "7")
	if want := map[string]int{"n1": 2, "n2": 1, "n3": 1, "m1": 1, "n4": 4, "n5": 0, "n6": 5}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
	if _, err := parseJob("JobId=7 JobState=COMPLETED\n", "7"); err == nil {
		t.Error("a job with no nodes was accepted")
	}
}

func FuzzParseJob(f *testing.F) {
	f.Add("JobId=7\n Nodes=n[1-2] CPU_IDs=0 GRES=gpu:2(IDX:0-1)")
	f.Fuzz(func(t *testing.T, text string) {
		if gpus, err := parseJob(text, "7"); err == nil && len(gpus) == 0 {
			t.Error("neither nodes nor an error")
		}
	})
}
