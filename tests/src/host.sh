#!/bin/bash
# Holds a private host's namespaces until standard input closes, then removes what outlives them.
# The pipe closes however the test ends, so this also cleans up after a panic or a kill.
# shellcheck disable=SC2317,SC2329 # the functions are called in the shell that unshare starts
set -eu

name=$1
systemd=$2

cgroups() {
    find /sys/fs/cgroup/{,*/}"$name"{,.slice} -depth -type d 2>/dev/null | awk '!seen[$0]++' || true
}

private_copy() {
    local layer=/run/node/overlay/${1//\//-}
    mkdir -p "$layer"/{upper,work}
    mount -t overlay overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" "$1"
}

empty() {
    mkdir -p "$1"
    mount -t tmpfs -o mode=755 tmpfs "$1"
}

hold() {
    # Read before /proc is replaced: this is the pid as the test sees it.
    read -r pid _ </proc/self/stat
    [ "$systemd" = true ] || mount -t proc proc /proc
    ip link set lo up

    # The machine's /run and /dev stay within reach through these descriptors.
    exec 3</run 4</dev
    empty /run
    if [ "$systemd" = true ]; then
        for folder in systemd dbus; do
            mount --mkdir --no-canonicalize --bind "/proc/self/fd/3/$folder" "/run/$folder"
        done
    fi
    empty /dev
    cp -a /proc/self/fd/4/{null,zero,full,random,urandom,tty,kmsg,fd,stdin,stdout,stderr} /dev/
    exec 3<&- 4<&-
    mkdir /dev/{pts,shm,mqueue}
    chmod 1777 /dev/shm
    mount -t devpts -o newinstance,ptmxmode=666 devpts /dev/pts
    ln -s pts/ptmx /dev/ptmx

    for folder in /etc /opt /usr /var/lib /var/log; do private_copy "$folder"; done
    for folder in /usr/local/bin /var/lib/{containerd,kubelet,cdi-shim,nvml-mock}; do empty "$folder"; done
    rm -rf /etc/{cdi,cdi-shim,cni,containerd,nvidia-container-runtime} \
        /usr/{,s}bin/{nvidia-*,containerd*,ctr,runc,crun}
    # As on a node under systemd. The mounts were made private first, so nothing reaches the machine.
    mount --make-rshared /

    echo "$pid"
    read -r _ || true

    for cgroup in $(cgroups); do
        [ ! -e "$cgroup/freezer.state" ] || echo THAWED >"$cgroup/freezer.state" || true
    done
    # Without a PID namespace to end them, the node's processes are those in its network namespace.
    [ "$systemd" = false ] || for process in /proc/[0-9]*; do
        if [ "$process" != /proc/$$ ] && [ "$process/ns/net" -ef /proc/$$/ns/net ]; then
            kill -KILL "${process#/proc/}" 2>/dev/null || true
        fi
    done
}

namespaces=(--mount --net --propagation private)
[ "$systemd" = true ] || namespaces+=(--pid --fork)
export name systemd
export -f cgroups private_copy empty hold
status=0
unshare "${namespaces[@]}" bash -euc hold || status=$?

if [ "$systemd" = true ]; then
    systemctl kill --signal KILL "$name.slice" 2>/dev/null || true
    systemctl stop "$name.slice" || true
fi
for _ in {1..50}; do
    cgroups | xargs --no-run-if-empty rmdir 2>/dev/null && break
    sleep 0.1
done
exit $status
