#!/bin/sh
# Prints what a container sees, one fact a line, without the names and numbers that are random.

fixed_names() {
    sed -E 's/(00-nvcr|00-compat|zz-nvcr)-[^. ]*/\1/; s/ld-musl-[a-z0-9_]*\.path/ld-musl.path/; s/[0-9a-f]{64}/ID/g' |
        sed -E 's/[0-9a-f]{8}([-_][0-9a-f]{4}){3}[-_][0-9a-f]{12}([/.])/UID\2/g; s,/containers/[^ ]*,/containers/NAME,; s/^(env HOSTNAME=).*/\1/'
}

{
    find /dev -type c -exec stat -c 'device %n %t:%T %a %u:%g' {} +
    sed 's/^/rule /' /sys/fs/cgroup/devices/devices.list 2>/dev/null
    for node in /dev/nvidia*; do echo "open $node $( (: <"$node") 2>&1 | sed 's/.*: //')"; done

    # Numbered, since the order counts, except in the kernel's trees, where runc may go first.
    awk '{ print "mount", ($5 ~ /^\/(dev|proc|sys)(\/|$)/ ? "-" : ++n), $4, $5, $6, ($7 == "-" ? "private" : substr($7, 1, 6)) }' /proc/self/mountinfo |
        sed -E 's/cdishim_[^ ]*/CGROUP/'
    env | sed 's/^/env /'
    echo "id $(id)"

    find / -xdev \( -path /proc -o -path /sys -o -path /dev \) -prune -o \
        -type l -exec stat -c 'link %N' {} + -o -exec stat -c 'file %n %F %a %u:%g' {} + 2>/dev/null
    for file in /etc/ld.so.conf /etc/ld.so.conf.d/* /etc/ld-musl-*.path /etc/nvidia/*/*; do
        [ ! -f "$file" ] || awk '{ print "text", FILENAME, $0 }' "$file"
    done

    # Every name that any library in the container goes by.
    names=$(find / -xdev -name 'lib*.so*' 2>/dev/null | sed 's,.*/,,' | sort -u)
    for name in $names; do echo "load $(/load "$name" 2>/dev/null)"; done
    ! command -v ldconfig >/dev/null || ldconfig -p | sed -n 's/^\t/cache /p'
    nvidia-smi -L 2>&1 | sed 's/^/smi /'
} | fixed_names
