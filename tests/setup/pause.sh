#!/bin/bash
# Builds the program of the sandbox image.
set -euo pipefail

cache=$1
mkdir -p "$cache/fixtures"
gcc -Os -s -Wall -Wextra -static -o "$cache/pause.new" "$(dirname "$(readlink -f "$0")")/../fixtures/sandbox/pause.c"
mv "$cache/pause.new" "$cache/fixtures/pause"
