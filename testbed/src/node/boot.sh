#!/bin/sh
# Usage: boot.sh DISK IMAGES HOSTNAME BOOT_ID
# A node's first process. It makes DISK the root, then supervises containerd and the kubelet as systemd would. Every
# mount here is private to the node.
# PROGRAMS has a line for each program that the node needs: its path on the node, then its path on the machine.
set -eu
disk=$1 images=$2 hostname=$3 boot_id=$4

bind_read_only() {
    mount --bind "$1" "$2"
    mount -o remount,bind,ro "$2"
}

# Shows VALUE at /proc/sys/NAME, and leaves the kernel's own setting alone.
stand_in() {
    [ -e "proc/sys/$1" ] || return 0
    echo "$2" >"run/stand-ins/${1##*/}"
    mount --bind "run/stand-ins/${1##*/}" "proc/sys/$1"
}

# Usage: supervise NAME COMMAND...
supervise() {
    name=$1
    shift
    while :; do
        "$@" &
        echo $! >"/run/$name.pid"
        wait $! || echo "$name exited with status $?"
        sleep 0.2 # A program that cannot start must not spin.
    done
}

mount --bind "$disk" "$disk"
cd "$disk"
mkdir -p dev proc run sys tmp mnt/images
chmod 1777 tmp

# The node borrows the machine's programs and libraries.
for path in usr bin sbin lib lib64 etc/alternatives; do
    if [ -L "/$path" ]; then
        ln -sfn "$(readlink "/$path")" "$path"
    elif [ -d "/$path" ]; then
        mkdir -p "$path"
        bind_read_only "/$path" "$path"
    fi
done
for path in etc/ld.so.cache etc/os-release; do
    [ ! -e "/$path" ] || cp "/$path" "$path"
done
printf %s "$PROGRAMS" | while read -r target source; do
    mkdir -p ".${target%/*}"
    touch ".$target"
    bind_read_only "$source" ".$target"
done
unset PROGRAMS
# Where the operator looks for kubeadm.
ln -sfn testbed/bin opt/bin
bind_read_only "$images" mnt/images

mount --rbind /dev dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir run/lock run/stand-ins

# Cgroups are shared with the machine, so the node may only read them. Of a hybrid layout it sees the first version.
mount -t sysfs -o ro sysfs sys
mount --rbind /sys/fs/cgroup sys/fs/cgroup
if mountpoint -q sys/fs/cgroup/unified; then umount sys/fs/cgroup/unified; fi
findmnt --submounts --noheadings --list --output TARGET --mountpoint "$disk/sys/fs/cgroup" | while read -r target; do
    mount -o remount,bind,ro "$target"
done

# So are all kernel settings but the network's. The kubelet would set these six, and exits if it cannot.
mount -t proc proc proc
echo "$hostname" >proc/sys/kernel/hostname
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
stand_in vm/overcommit_memory 1
stand_in vm/panic_on_oom 0
stand_in kernel/panic 10
stand_in kernel/panic_on_oops 1
stand_in kernel/keys/root_maxkeys 1000000
stand_in kernel/keys/root_maxbytes 25000000
stand_in kernel/random/boot_id "$boot_id"

mkdir -p mnt/machine
pivot_root . mnt/machine
cd /
umount --lazy /mnt/machine
mount --make-rshared /
export PATH="/opt/testbed/bin:$PATH"

supervise containerd containerd &
read -r _ # The owner imports images first.
supervise kubelet sh /opt/testbed/kubelet.sh &
wait
