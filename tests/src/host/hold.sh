#!/bin/bash
# Boots a private host and prints the pid of its systemd. When standard input closes, it ends the
# host and removes what outlives it. The pipe closes however the test ends, even by a panic or a kill.
#
#   hold.sh NAME BOOT_SCRIPT [DISK_FOLDER]
set -eu

name=$1
boot=$2
disk=${3:+$3/$name}
root=/sys/fs/cgroup

# The host's own cgroup in each hierarchy, by the hierarchy's mount point.
declare -A cgroups

find_cgroups() {
    local target options controllers path
    if [ -e $root/cgroup.controllers ]; then
        # The caller's cgroup holds processes, so on cgroup v2 its children can have no controllers.
        cgroups[$root]=$root/$name
        return
    fi
    while read -r target options; do
        while IFS=: read -r _ controllers path; do
            if [[ ,$options, = *,${controllers:-cgroup2},* ]]; then
                cgroups[$target]=$target${path%/}/$name
            fi
        done </proc/self/cgroup
    done < <(awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup/" { print $2, $3 "," $4 }' /proc/self/mounts)
}

make_cgroups() {
    local cgroup file controller
    mkdir "${cgroups[@]}"
    if [ -e $root/cgroup.controllers ]; then
        # As every container runtime does on the way to its cgroup.
        for controller in cpu cpuset io memory pids; do
            echo "+$controller" >$root/cgroup.subtree_control
        done
        return
    fi
    for cgroup in "${cgroups[@]}"; do
        for file in cpuset.{cpus,mems}; do
            [ ! -e "$cgroup/$file" ] || echo "$(<"$cgroup/../$file")" >"$cgroup/$file"
        done
    done
}

remove_cgroups() {
    local file cgroup
    # A frozen process outlives SIGKILL on cgroup v1.
    find "${cgroups[@]}" -name freezer.state | while read -r file; do echo THAWED >"$file"; done
    find "${cgroups[@]}" -depth -type d -delete
    for cgroup in "${cgroups[@]}"; do [ ! -e "$cgroup" ] || return 1; done
} 2>/dev/null

clean_up() {
    set +e
    # The end of its first process ends every other in the PID namespace.
    [ -z "$pid" ] || ! kill -0 "$unshare" 2>/dev/null || kill -KILL "$pid"
    for _ in {1..1500}; do
        remove_cgroups && break
        sleep 0.02
    done
    [ -z "$disk" ] || rm -rf --one-file-system "$disk"
}

pid=
find_cgroups
trap clean_up EXIT
make_cgroups
[ -z "$disk" ] || mkdir -p "$disk"

places=()
for target in "${!cgroups[@]}"; do places+=("$target" "${cgroups[$target]}"); done
# Some releases of unshare complain when SIGKILL has ended their child.
exec 3< <(exec unshare --mount --net --uts --ipc --pid --kill-child --propagation private \
    bash -c "$boot" boot.sh "$disk" "${places[@]}" </dev/null 2> >(grep -v '^unshare: sigprocmask' >&2))
unshare=$!
read -r pid <&3
echo "$pid"
read -r _ || true
