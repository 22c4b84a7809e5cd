#!/bin/bash
# Puts the binaries on the root volume at a node's first boot, before nodeadm starts the kubelet.
#
#   fetch.sh S3_URI SHA256
set -euo pipefail

archive=$(mktemp)
aws s3 cp --only-show-errors "$1" "$archive"
echo "$2  $archive" | sha256sum --check --quiet
tar --extract --gzip --file "$archive" --directory /usr/local/bin --strip-components 1 \
    cdi-shim/cdi-shim cdi-shim/containerd-shim-cdi-v2
rm "$archive"
