# shellcheck shell=dash
# For a guest with Linux 6.1, after production/common.sh. That kernel names a mapping on overlayfs
# by the inode of its layer, and a listener inherits the flag for build ids from any newer one.

insmod /modules/overlay.ko*
mkdir /tmp/low /tmp/high /tmp/top
mount -t tmpfs none /tmp/low
mount -t tmpfs none /tmp/high
mkdir /tmp/high/data /tmp/high/work
cp /usr/bin/first /tmp/low
mount -t overlay -o lowerdir=/tmp/low,upperdir=/tmp/high/data,workdir=/tmp/high/work,xino=on \
    none /tmp/top
# Copies it up, while `stat` keeps the number from below.
touch /tmp/top/first
fsprof --all --frequency 200 --output old-kernel.json -- \
    wants_build_ids /sys/fs/cgroup /tmp/top/first 700 /usr/bin/second 1400
