package jobtest

import "testing"

// The rank that fails is on a healthy host, which must not be the one that is replaced.
func TestSpareReplacesTheHostThatHeldTheOthersUp(t *testing.T) {
	t.Parallel()
	const script = `case $GORUN_RANK:$GORUN_HOST in
	2:node2) echo $$ >stuck$GORUN_ATTEMPT; kill -STOP $$;;
	2:*) touch moved;;
	0:*) until [ -e moved ]; do
		if grep -qs '^State:.T' "/proc/$(cat stuck$GORUN_ATTEMPT 2>/dev/null)/status"; then
			echo 'RuntimeError: Timed out waiting 3000ms for recv operation to complete' >&2; exit 1
		fi
		sleep 0.05
	done; echo at 0 $GORUN_HOST;;
	esac`
	s := localSite(t)
	s.script(script, "-n=4", "--spares", "--max-restarts=4", "--restart-delay=0", "--grace=0").begin().
		wantCleanExit(0, "rank 2 on node2 held the others up", "avoiding node2").wantPlaces("at 0 node1")
}

func TestBlamedRankCountsAmongThoseEnded(t *testing.T) {
	t.Parallel()
	localSite(t).script(`[ $GORUN_RANK != 2 ] || kill -STOP $$; exec sleep 1000`, "--hang-timeout=1", "--grace=0").begin().
		wantCleanExit(124, "then gorun ended 6 ranks")
}
