# shellcheck shell=dash
# Sourced by a guest's first process: moves to the Debian root that the host shares, read-only,
# and starts systemd there.

mkdir /lower /changes /new
mount -t 9p -o trans=virtio,version=9p2000.L,msize=262144,ro,cache=loose root /lower
mount -t tmpfs -o mode=755 tmpfs /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/lower,upperdir=/changes/upper,workdir=/changes/work overlay /new

# The packages are only unpacked. This is the part of their set-up that the tests need.
cp -a /server/. /usr /work /home /new/
cat /etc/passwd >>/new/etc/passwd
cat /etc/group >>/new/etc/group
ln -s mawk /new/usr/bin/awk
cp /bin/busybox /new/usr/bin/
chown 0:0 /new /new/etc /new/etc/* /new/usr /new/var
chmod 600 /new/etc/ssh/host_key
chmod 1777 /new/tmp /new/var/tmp
mkdir /new/shared
mount --move /shared /new/shared

ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0

umount /sys/fs/cgroup
exec switch_root /new /lib/systemd/systemd --unit=lab.target
