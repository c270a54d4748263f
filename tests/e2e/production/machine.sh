# shellcheck shell=dash
# Changes the machine under fsprof: its CPUs, its kubelet, and its cgroup layout.

echo 0 >/sys/devices/system/cpu/cpu1/online
start_fsprof hotplug.json -v 2>hotplug.log
echo 1 >/sys/devices/system/cpu/cpu1/online
await "grep -q 'reopened the events' hotplug.log"
taskset 2 first 3000
# Too quickly for the list of online CPUs to be caught changing.
kill -STOP "$FSPROF"
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
kill -CONT "$FSPROF"
await "grep -c 'reopened the events' hotplug.log | grep -qvx 1"
taskset 2 second 3000
stop_fsprof

uid=6f1c0f0e-1111-4222-8333-944445555666
id=$(printf %064d 7)
pod=/sys/fs/cgroup/kubepods.slice/kubepods-pod$(echo $uid | tr - _).slice
mkdir -p /var/log/pods/shop_web-0_$uid /var/log/containers
ln -s /nowhere "/var/log/containers/web-0_shop_server-$id.log"
start_in_cgroup "$pod/cri-containerd-$id.scope" first
first=$!
start_in_cgroup /sys/fs/cgroup/neighbour second
profile pod.json --pod shop/web-0
fsprof --pod shop/web 2>unknown-pod.txt || true
kill $first $!
wait

# The controller can move to v1 only once no v2 cgroup uses it.
find /sys/fs/cgroup -mindepth 1 -depth -type d -exec rmdir {} +
mkdir /tmp/v1
mount -t cgroup -o perf_event none /tmp/v1
start_in_cgroup "/tmp/v1/docker/$id/below" first
start_in_cgroup /tmp/v1/neighbour second
profile v1-container.json --container 000000
profile v1-cgroup.json --cgroup /neighbour
