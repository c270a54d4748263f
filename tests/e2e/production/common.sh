# shellcheck shell=dash
# What the scripts for the guest share. They run as root under `sh -e`.

FOR_EVER=1000000
# A script that fails or hangs shows where.
set -x

# Starts fsprof in the background, to write its report to $1, and waits until it samples.
start_fsprof() {
    local report=$1
    shift
    fsprof --all --frequency 200 --output "$report" "$@" &
    FSPROF=$!
    # It loads its perf event program last.
    until grep -qs '^prog_type:.7$' /proc/"$FSPROF"/fdinfo/*; do
        kill -0 "$FSPROF"
        sleep 0.2
    done
    await "cat /proc/$FSPROF/task/*/wchan | grep -q poll"
}

# Waits until a command succeeds. An emulated fsprof can take many seconds to catch up.
await() {
    timeout 120 sh -c "until $1; do sleep 0.3; done"
}

stop_fsprof() {
    kill "$FSPROF"
    wait "$FSPROF"
}

# Profiles for a moment.
profile() {
    local report=$1
    shift
    fsprof --all --frequency 200 --duration 1.5 --output "$report" "$@"
}

# Leaves a phase running in the cgroup whose directory is $1.
start_in_cgroup() {
    mkdir -p "$1"
    sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$1" "$2" $FOR_EVER &
}
