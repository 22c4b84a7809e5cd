#!/bin/bash
# Unpacks what a default node runs: the newest containerd and runc, and a base system for images.
set -euo pipefail

# shellcheck source=tests/setup/unpack.sh
. "$(dirname "$(readlink -f "$0")")/unpack.sh"

for suite in "${newest_suites[@]}"; do
    keep "$suite" containerd ctr containerd-shim-runc-v2
    keep "$suite" runc
done

# The base system comes from the machine's own release, so that what its compiler builds runs there.
root=$work/base
mkdir -p "$root"/usr/{bin,sbin,lib,lib64}
ln -s usr/bin usr/sbin usr/lib usr/lib64 "$root"
mapfile -t base < <(needed "$VERSION_CODENAME" coreutils dash grep sed libc-bin)
unpack "$VERSION_CODENAME" "$root" base-files "${base[@]}"
rm -rf "$root"/usr/share/{doc,info,locale,man} "$root"/usr/lib/*/gconv "$root"/usr/lib/locale "$cache/base"
mv "$root" "$cache/base"
