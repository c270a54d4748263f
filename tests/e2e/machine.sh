# shellcheck shell=dash
# The scenarios of machine.rs, run in a guest. Each NAME.pid says which process played NAME.

# Waits for timer interrupts, which mean samples however slowly the emulator runs.
# Under emulation they land only after branches, and few of those show the connection's fields.
await_samples() {
    local wanted=500
    [ "$1" != connection ] || wanted=2500
    local goal=$(($(interrupts) + wanted))
    until [ "$(interrupts)" -ge "$goal" ]; do sleep 0.3; done
}

interrupts() {
    awk '$1 == "LOC:" { print $2 }' /proc/interrupts
}

start_fsprof() {
    fsprof --frequency 200 --user-only "$@" &
    fsprof=$!
    # For each of the two CPUs: the timer, the sideband, its ring and, once sampling, a copy to poll.
    until [ "$(stat -c %N "/proc/$fsprof/fd/"* | grep -c perf_event)" -ge 8 ]; do
        kill -0 "$fsprof"
        sleep 0.5
    done
    await_drain
}

# Under emulation a drain can take many seconds, in which samples without a recipe are lost.
await_drain() {
    sleep 0.3
    until grep -q '^State:.S' "/proc/$fsprof/status"; do
        kill -0 "$fsprof"
        sleep 0.1
    done
}

stop_fsprof() {
    kill "$fsprof"
    wait "$fsprof"
}

# Starts a program in a new pid namespace, and notes its pid in this one.
start_nested() {
    unshare --pid --fork "$1" &
    until pidof "$1" >"$2.pid"; do sleep 0.1; done
}

whole_machine() {
    start_fsprof --all --output machine.json
    for workload; do
        echo "$workload at $(cat /proc/uptime)"
        "$workload" &
        echo $! >"$workload.pid"
        await_drain
        await_samples "$workload"
        killall -KILL "$workload"
    done
    start_nested connection nested
    await_drain
    await_samples connection
    killall -KILL connection
    stop_fsprof
}

# For fsprof inside a pid namespace, with its target in a deeper one.
from_inside() {
    start_nested connection inside
    start_fsprof --pid "$(cat inside.pid)" --output inside.json
    await_samples connection
    stop_fsprof
}

"$@"
