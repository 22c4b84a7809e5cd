#!/bin/bash
# Runs a built test program as root, with the project's settings.
set -euo pipefail

[ "$(id -u)" != 0 ] || exec "$@"
settings=("PATH=$PATH:/usr/sbin:/sbin" "CDI_SHIM_CACHE=${CDI_SHIM_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/cdi-shim}")
for name in "${!CDI_SHIM_@}" "${!RUST@}" "${!CARGO@}"; do settings+=("$name=${!name}"); done
exec sudo env "${settings[@]}" "$@"
