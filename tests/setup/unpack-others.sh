#!/bin/bash
# Unpacks the older containerds, the oldest runc, the oldest and the newest crun, and criu.
set -euo pipefail

# shellcheck source=tests/setup/unpack.sh
. "$(dirname "$(readlink -f "$0")")/unpack.sh"

for suite in "${older_suites[@]}"; do
    keep "$suite" containerd ctr containerd-shim-runc-v2
done
for suite in "${older_suites[@]:0:1}"; do
    keep "$suite" runc
    keep "$suite" crun
done
for suite in "${newest_suites[@]}"; do
    keep "$suite" crun
    # A new kernel needs a new criu.
    keep "$suite" criu
done
