#!/bin/bash
# Prepares a Debian or Ubuntu machine for building and testing. Does nothing when all is there.
#
#   setup.sh             build tools, the containerd and runc builds, and the fixtures
#   setup.sh PACKAGE...  only these packages of the machine's distribution
set -euo pipefail

here=$(dirname "$(readlink -f "$0")")
cache=${CDI_SHIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cdi-shim}
packages=(
    busybox-static
    containernetworking-plugins
    dbus
    gcc
    iproute2
    libc6-dev
    libprotobuf-dev
    musl-tools
    patchelf
    protobuf-compiler
    rpm
    shellcheck
    strace
    systemd
)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_missing() {
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    echo "setup: installing ${missing[*]}"
    # One unreachable third-party source fails the update but not the install.
    as_root apt-get -qq update || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "${missing[@]}" >/dev/null
}

# Runs a script unless it has already run with the same inputs.
refresh() {
    local script=$1 stamp=$cache/${1%.sh}.stamp inputs
    shift
    inputs=$(cat "$here/$script" "$@" | sha256sum)
    [ "$(cat "$stamp" 2>/dev/null)" != "$inputs" ] || return 0
    echo "setup: running $script for $cache"
    "$here/$script" "$cache"
    echo "$inputs" >"$stamp"
}

if ! command -v apt-get >/dev/null; then
    echo "setup: apt-get was not found: the tests need Debian or Ubuntu" >&2
    exit 1
fi
if [ $# != 0 ]; then
    install_missing "$@"
    exit
fi

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
install_missing "${packages[@]}"
refresh unpack.sh
refresh fixtures.sh "$cache/unpack.stamp" "$here"/../fixtures/*.c
refresh pause.sh "$here/../fixtures/sandbox/pause.c"
refresh hook-fixtures.sh "$here"/../fixtures/hooks/*.c
