# shellcheck shell=bash

# retry COMMAND... tries up to three times to run a command that downloads something.
# Bash ignores set -e in a function that is called this way, so such a function must join its commands with &&.
retry() {
  local pause
  for pause in 5 20; do
    "$@" && return
    echo "$0: '$*' failed, and will be tried again in $pause seconds" >&2
    sleep $pause
  done
  "$@"
}
