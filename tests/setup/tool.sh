#!/bin/bash
# Puts a program that Debian does not package into the cache, unless it is in PATH.
#
#   tool.sh PROGRAM CONDA_FORGE_PACKAGE
set -euo pipefail

program=$1
package=$2
tools=${CDI_SHIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cdi-shim}/tools

! command -v "$program" >/dev/null || exit 0
for manager in micromamba mamba conda; do
    command -v $manager >/dev/null || continue
    echo "setup: installing $package"
    $manager create --yes --quiet --prefix "$tools/$package" --override-channels --channel conda-forge "$package" >/dev/null
    mkdir -p "$tools/bin"
    ln -sf "../$package/bin/$program" "$tools/bin/"
    exit
done
case $program in
cargo-*) exec cargo install --locked --root "$tools" "$program" ;;
esac
echo "setup: $program was not found: install it, or micromamba or conda to fetch it" >&2
exit 1
