package health

import (
	"slices"
	"testing"
)

func TestGroupsOfXids(t *testing.T) {
	for _, group := range []struct {
		xids     []int
		recovery Recovery
		blame    Blame
		reuse    Reuse
	}{
		{[]int{79, 151}, RecoveryUnknown, BlameHost, AvoidHost},
		{[]int{46, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}, RecoveryNone, BlameGPU, AvoidGPU},
		{[]int{48, 54, 74, 171, 172}, RecoveryUnknown, BlameGPU, AvoidGPU},
		{[]int{48, 54, 74, 171, 172}, RecoveryReset, BlameGPU, AvoidGPU},
		{[]int{48, 54, 74, 171, 172}, RecoveryNone, BlameGPU, Suspect},
		{[]int{94}, RecoveryUnknown, BlameGPU, Keep},
		{[]int{11, 13, 25, 31, 32, 43, 69, 80}, RecoveryUnknown, BlameProgram, Keep},
		{[]int{8, 39, 41, 68, 96, 105, 126, 135, 139}, RecoveryUnknown, BlameNothing, Suspect},
		{[]int{37, 45, 63, 92, 144, 150, 154, 161, 170, 999}, RecoveryUnknown, BlameNothing, Keep},
	} {
		for _, xid := range group.xids {
			if f := ForXid(xid, group.recovery); f.Blame != group.blame || f.Reuse != group.reuse || f.Xid != xid {
				t.Errorf("Xid %d with recovery %d gives %+v, want %q and %q", xid, group.recovery, f, group.blame, group.reuse)
			}
		}
	}
}

func TestEachSignHasOneRowWithARemedy(t *testing.T) {
	for i, r := range policy {
		if r.meaning == "" || r.remedy == "" || r.reuse == "" || (r.kind == Xid) != (r.xids != nil) {
			t.Errorf("the row %+v is incomplete", r)
		}
		for _, earlier := range policy[:i] {
			sharesXid := slices.ContainsFunc(r.xids, func(xid int) bool { return slices.Contains(earlier.xids, xid) })
			if sharesXid || r.kind == earlier.kind && r.kind != Xid {
				t.Errorf("the rows %+v and %+v overlap", earlier, r)
			}
		}
	}
}
