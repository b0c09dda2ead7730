# Finds or receives the agent and becomes it. /bin/sh reads this from stdin, so the login shell's
# syntax never matters. handshake.go wraps it in braces, which makes sh read it all before it runs any,
# and sets these first:
#   g_agent  the user's --agent, or empty
#   g_path, g_owner, g_build  where the launcher's binary lies, who owns it there, and its Go build id
#   g_fresh  if not empty, distrust what the host already has
#   g_full   the cache directories that proved to be full, each between two g_newline
# The launcher writes to stdin only when asked. No variable that the agent inherits is changed.

say() { printf '%s\n' "$g_marker$*"; }
tool() { LC_ALL=C PATH=${PATH:+$PATH:}/usr/bin:/bin "$@"; }
start() {
	say "$1" "$2"
	exec "$2" "$g_flag"
}
# The id lies in the first page, so this reads little and runs nothing unknown.
is_build() { [ -z "$g_fresh" ] && [ -f "$1" ] && [ -x "$1" ] && tool grep -qF -e "$g_build" "$1"; }
is_trusted() {
	[ -O "$1" ] || case $(tool stat -Lc %u "$1" 2>/dev/null) in 0 | "$g_owner") ;; *) false ;; esac
}
is_cached() { [ -O "$g_file" ] && is_build "$g_file"; }

say shell
case $g_agent in '~/'*) g_agent=${HOME-}${g_agent#?} ;; esac
[ -n "$g_agent" ] && start given "$g_agent"
[ -n "$g_build" ] && is_trusted "$g_path" && is_build "$g_path" && start found "$g_path"

say missing "$(tool uname -sm)"
read -r g_hash g_size || exit

# An absent home may only be unmounted, so it is not for us to create.
g_home=${XDG_CACHE_HOME:+$XDG_CACHE_HOME/gorun}
[ -z "$g_home" ] && [ -d "${HOME-}" ] && g_home=$HOME/.cache/gorun
g_uid=$(tool id -u)
g_temp=
g_why=
for g_dir in ${g_home:+"$g_home"} ${TMPDIR:+"$TMPDIR/gorun-agent-$g_uid"} "/tmp/gorun-agent-$g_uid" "/var/tmp/gorun-agent-$g_uid"; do
	case $g_full in *"$g_newline$g_dir$g_newline"*)
		g_why="$g_why, the agent did not arrive whole in $g_dir, which may be full"
		continue
		;;
	esac
	[ -d "$g_dir" ] || (umask 077 && tool mkdir -p "$g_dir" 2>/dev/null)
	if [ ! -d "$g_dir" ]; then
		g_why="$g_why, $g_dir can't be created"
	elif [ -L "$g_dir" ] && [ "$g_dir" != "$g_home" ] || [ ! -O "$g_dir" ]; then
		g_why="$g_why, $g_dir is not the user's own"
	else
		g_file=$g_dir/agent-$g_hash
		tool chmod 700 "$g_dir" 2>/dev/null
		is_cached && start found "$g_file"
		if ! g_temp=$(tool mktemp "$g_dir/partial-XXXXXXXX" 2>/dev/null); then
			g_why="$g_why, $g_dir is not writable"
			continue
		fi
		tool chmod 700 "$g_temp"
		[ -x "$g_temp" ] && break
		tool rm -f "$g_temp"
		g_temp=
		g_why="$g_why, $g_dir is mounted noexec"
	fi
done
if [ -z "$g_temp" ]; then
	say no-cache "${g_why#, }"
	exit 1
fi
trap 'tool rm -f "$g_temp"' EXIT
trap 'exit 1' HUP INT TERM PIPE

# Hosts take turns. One that shares this directory may have filled it meanwhile.
say queued
read -r g_turn || exit
g_how=found
if ! is_cached; then
	g_how=sent
	[ -e "$g_file" ] && ! is_cached && g_replace=-f || g_replace=-n
	say send
	tool head -c "$g_size" >"$g_temp"
	g_sum=$(tool sha256sum <"$g_temp")
	# Never replace a good file: on NFS that would kill the agents that other hosts run from it.
	if [ "${g_sum%% *}" != "$g_hash" ] || ! { tool mv "$g_replace" "$g_temp" "$g_file" || [ -f "$g_file" ]; }; then
		say incomplete "$g_dir"
		exit 1
	fi
fi
tool rm -f "$g_temp"
trap - EXIT HUP INT TERM PIPE
start "$g_how" "$g_file"
