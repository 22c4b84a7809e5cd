#!/bin/bash
# Checks the dependencies against RustSec's advisories, where their database can be reached.
set -euo pipefail

if answer=$(timeout 60 cargo-deny --locked fetch db 2>&1); then
    exec cargo-deny --locked check advisories
fi
echo "deny: advisories were NOT checked, because their database could not be fetched:" >&2
echo "${answer:-no answer within 60 s}" >&2
