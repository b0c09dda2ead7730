#!/bin/sh
# Changes the health of a stand-in card or port from inside a rank, all at once:
#
#	change [-g CARD] NAME VALUE [NAME VALUE]...
#
# CARD is an index or a UUID, and is by default the rank's own. A NAME with an underscore is a counter of port mlx5_0:1.
# It first waits until an agent watches the card, as a real program takes far longer to start CUDA than an agent to do that.
set -eu
if [ "$1" = -g ]; then
	card=$2
	shift 2
else
	# PyTorch's ranks see all the job's cards, and choose by LOCAL_RANK.
	card=$(echo "$CUDA_VISIBLE_DEVICES" | cut -d, -f$((${LOCAL_RANK:-0} + 1)))
	card=${card:-${CUDA_VISIBLE_DEVICES%%,*}}
fi
read -r host </proc/sys/kernel/hostname

tries=0
until { read -r watcher <"$FAKE_NVML_DIR/watched/$host.$card"; } 2>/dev/null && [ -d "/proc/$watcher" ]; do
	tries=$((tries + 1))
	if [ $tries = 2000 ]; then
		echo "stand-in NVML: nothing watches card $card" >&2
		exit 99
	fi
	sleep 0.01
done

lines=
while [ $# -gt 0 ]; do
	case $1 in
	*_*)
		# The agent reads the counters' first values in the background, and has done so once all its threads sleep.
		while grep -qs '^State:.[RD]' "/proc/$watcher"/task/*/status; do sleep 0.01; done
		echo "$2" >"$SYSFS_PATH/class/infiniband/mlx5_0/ports/1/counters/$1"
		;;
	*) lines="$lines$host $card $1 $2\n" ;;
	esac
	shift 2
done
printf '%b' "$lines" >>"$FAKE_NVML_DIR/changes"
