#!/bin/bash
# demo.sh BUILD SHARES [SECONDS]: profiles three busy programs through agent, collector and report.
# They are the agent's own children, so no privilege is needed.
set -eu
build=$1 shares=$2 seconds=${3:-2}
virtprof=$build/virtprof agent=$build/virtprof-agent

# Not under TMPDIR, which may be too long for the path of a socket.
scratch=$(mktemp -d /tmp/virtprof-demo.XXXXXX)
collector=

clean_up() {
    if [[ $collector ]]; then
        kill "$collector" 2>/dev/null && wait "$collector"
    fi
    rm -rf "$scratch"
}
trap 'clean_up || true' EXIT

step() {
    printf '\n== %s\n$ %s\n' "$1" "${*:2}"
    "${@:2}"
}

step "What can this machine measure?" "$agent" probe

# ptrace is never chosen unasked. The demo's own programs take no harm from it.
sampler=()
if ! "$agent" probe --require auto &>/dev/null; then
    sampler=(--sampler ptrace)
fi

collect=("$virtprof" collect --store "$scratch/store" --listen "unix:$scratch/in")
printf '\n== %s\n$ %s &\n' "On the host, a collector listens." "${collect[*]}"
"${collect[@]}" &
collector=$!
until [[ -S $scratch/in ]]; do
    kill -0 "$collector" 2>/dev/null || { echo "The collector did not start." >&2 && exit 1; }
    sleep 0.05
done

step "In the guest, the agent samples perl, bash and a C program with shares of 60, 30 and 10%." \
    "$agent" stream --to "unix:$scratch/in" -F 499 "${sampler[@]}" \
    -- "$(dirname "$0")/workloads.sh" "$shares" "$seconds"

step "The report reads the collector's store." "$virtprof" report --store "$scratch/store" --limit 6

cat <<END

== Now try it on programs of your own.
$virtprof record -- COMMAND          # a command, with its threads and children
$virtprof record -p PID,PID -d 10    # running processes, for ten seconds
$virtprof report virtprof.vprof      # the last recording again
$virtprof --help
END
