# shellcheck shell=dash
# Run in a guest under fsprof, with the module `first` loaded: `second` takes its place.

fsprof=$(pidof fsprof)

# Under emulation a drain can take many seconds. The second to end from now has seen all so far.
await_drains() {
    for _ in 1 2; do
        sleep 0.5
        until grep -q '^State:.S' "/proc/$fsprof/status"; do sleep 0.5; done
    done
}

spin() {
    await_drains
    echo 1 >"/sys/module/$1/parameters/spin"
}

kernel_lock 4
spin first
await_drains
rmmod first
insmod /second.ko
spin second
