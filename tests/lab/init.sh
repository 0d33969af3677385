#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process.

/bin/busybox --install -s /bin
export PATH=/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin HOME=/root

mkdir -p /proc /sys /dev /run /tmp /work /root /home/user
chmod 1777 /tmp /work
chown user:user /home/user
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
hostname lab
ip link set lo up

for module in /modules/*.ko; do
    insmod "$module"
done

# shellcheck source=/dev/null
. /script
poweroff -f
