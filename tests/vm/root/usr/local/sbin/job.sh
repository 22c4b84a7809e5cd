#!/bin/bash
# Runs the command that guest.sh left for this boot. Its output, status and journal go to /out.

# Through a file, so that a leaked process that holds the output cannot keep the guest up.
output=/out/output-$GUEST_BOOT.log
: >"$output"
bash -ec ". /job/settings; . /job/$GUEST_BOOT" >>"$output" 2>&1 &
tail --lines +1 --follow --pid $! "$output" >/dev/vport0p1
wait $!
echo $? >"/out/status-$GUEST_BOOT"
journalctl --boot --no-hostname --output short-monotonic >"/out/journal-$GUEST_BOOT.log"
