#!/bin/sh
# Runs the cross tool that this file is named after, from a bundle that is unpacked but not installed.
root=$(dirname "$(dirname "$0")")
tool=$(basename "$0")
export LD_LIBRARY_PATH="$root/usr/lib/x86_64-linux-gnu"
case $tool in
    gcc | g++) exec "$root/usr/bin/aarch64-linux-gnu-$tool"-[0-9]* --sysroot="$root" "$@" ;;
    *) exec "$root/usr/bin/aarch64-linux-gnu-$tool" "$@" ;;
esac
