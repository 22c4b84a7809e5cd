#!/bin/bash
# Installs QEMU, and puts the guest's system in the cache. Does nothing when they are there.
set -euo pipefail

shared=$(dirname "$(readlink -f "$0")")/../setup
cache=${CDI_SHIM_CACHE:?run this through make}/guest
packages=(
    busybox-static
    containerd
    containernetworking-plugins
    criu
    dbus
    iproute2
    iptables
    kmod
    # For the older crun.
    libyajl2
    linux-image-cloud-amd64
    mount
    procps
    rpm
    runc
    strace
    systemd-sysv
    # The kernel boots without an initrd; this is the cheapest way to satisfy its package.
    tiny-initramfs
)

if [ "$(uname -m)" != x86_64 ]; then
    echo "setup: the guest is x86-64 and runs this machine's builds, but this is $(uname -m)" >&2
    exit 1
fi
"$shared/setup.sh" debian-archive-keyring e2fsprogs mmdebstrap qemu-system-x86

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
inputs="trixie ${packages[*]}"
[ "$(cat "$cache/system.stamp" 2>/dev/null)" != "$inputs" ] || exit 0

# A machine that has no Debian source leaves the choice of mirror to mmdebstrap.
# shellcheck disable=SC2016 # apt expands this
mapfile -t mirror < <(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
echo "setup: building the guest's system in $cache"
"$shared/as-root.sh" mmdebstrap --quiet --variant=essential --dpkgopt=force-unsafe-io \
    --include="${packages[*]}" trixie - "${mirror[@]}" >"$cache/system.new"
mv "$cache/system.new" "$cache/system.tar"
echo "$inputs" >"$cache/system.stamp"
