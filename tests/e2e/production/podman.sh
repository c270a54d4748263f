# shellcheck shell=dash
# Builds an image, and profiles its containers from outside and from inside.
# /image holds the programs, and /secret a debug file that the image must not reach.

insmod /modules/overlay.ko*
sysctl -q -w kernel.perf_event_paranoid=2
mkdir -p /var/lib /var/tmp /var/log/containers
mount -t tmpfs tmpfs /var/lib
cat >/etc/containers/containers.conf <<END
[containers]
netns = "host"
default_ulimits = []
default_sysctls = []
[engine]
cgroup_manager = "cgroupfs"
events_logger = "none"
END

cp --parents /bin/busybox /lib64/* /image
for library in libc libm libdl librt libpthread libgcc_s; do
    cp --parents /lib/x86_64-linux-gnu/$library.so.? /image || true
done
# Within the image, the first link leads to a debug file and the others to nothing.
ln -s /opt/first.debug /image/app/first.debug
ln -s /secret/second.debug /image/app/second.debug
mkdir /image/app/.debug
ln -s ../../../../../../../../../../secret/second.debug /image/app/.debug/second.debug
tar -c -C /image . | podman import --quiet - localhost/app

podman system service --time 0 unix:///tmp/podman.sock &
export DOCKER_HOST=unix:///tmp/podman.sock
id=$(podman run --detach --name web localhost/app /bin/busybox sh -c \
    "/bin/busybox renice 10 1; /app/second $FOR_EVER & exec /app/first $FOR_EVER")
echo "$id" >id
until [ -S /tmp/podman.sock ] && pidof first >pid; do sleep 0.2; done

profile by-name.json --container web
fsprof report --all by-name.json >by-name.txt
unset DOCKER_HOST

# Waits until the container's first process has run for another second.
let_run() {
    local ticks goal
    ticks="cut -d' ' -f14 /proc/$(pidof first)/stat"
    goal=$(($(sh -c "$ticks") + 100))
    await "[ \$($ticks) -ge $goal ]"
}

start_fsprof restart.json -v --duration 200 --container "$(cut -c1-6 id)" 2>restart.log
let_run
podman restart --time 0 web
await "pidof first && grep -q 'reopened the events: Ok' restart.log"
let_run
stop_fsprof

# Podman's seccomp profile ties bpf and perf_event_open to CAP_SYS_ADMIN.
contained() {
    podman run --read-only --security-opt no-new-privileges --security-opt seccomp=unconfined \
        --cap-drop ALL --cap-add "$CAPABILITIES" --volume /usr/bin/fsprof:/fsprof:ro "$@"
}

# As the DaemonSet runs it, on a node whose kubelet knows the container.
ln -s /nowhere "/var/log/containers/web-0_shop_server-$id.log"
contained --pid host --volume /sys/fs/cgroup:/sys/fs/cgroup:ro \
    --volume /var/log/containers:/var/log/containers:ro \
    localhost/app /fsprof --all --frequency 200 --duration 2 --format json >host-pids.json

contained localhost/app /bin/busybox sh -c \
    "/app/first $FOR_EVER & /fsprof --all --frequency 200 --duration 2 --format json" >own-pids.json
