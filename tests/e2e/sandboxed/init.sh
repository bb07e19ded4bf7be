#!/usr/bin/env bash
# The first process of systemd_machine.py's namespaces. Makes a clean root from this machine's /usr
# and /etc, and becomes systemd there. The root has no service but the journal, and no means to
# change this machine's kernel, devices or clock.
# Usage: init.sh [FOLDER:PLACE]...   (in a scratch folder; each FOLDER appears at its PLACE)
set -euo pipefail
(($$ == 1)) || { echo "error: only systemd_machine.py may run this" >&2 && exit 2; }
umask 022

ip link set lo up
hostname sandbox
mkdir -p private/root
cd private
mount --bind root root
mkdir -p root/{dev,home,proc,root,run,srv,sys,tmp,var/{cache,lib,log,mail,tmp}}
chmod 1777 root/tmp root/var/tmp
for name in usr etc; do
  mkdir "$name" "$name.work" "root/$name"
  mount -t overlay overlay -o "lowerdir=/$name,upperdir=$name,workdir=$name.work" "root/$name"
done
mkdir local units
mount --bind local root/usr/local
mount --bind units root/etc/systemd/system
for name in bin lib lib64 sbin; do ln -s "usr/$name" "root/$name"; done
ln -s /run root/var/run
for pair in "$@"; do
  mkdir -p "root${pair#*:}"
  mount --bind "${pair%%:*}" "root${pair#*:}"
done

cd root
mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{full,null,random,tty,urandom,zero} dev/
mkdir dev/pts
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

rm -rf usr/lib/systemd/system/*.target.wants usr/lib/systemd/system-generators etc/muster
rm -f etc/{fstab,hosts,hostname,machine-id,resolv.conf}
echo "127.0.0.1 localhost sandbox" >etc/hosts
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
ln -s /dev/null etc/systemd/system/systemd-journald-audit.socket
ln -s /usr/lib/systemd/system/multi-user.target etc/systemd/system/default.target
mkdir etc/systemd/system/sysinit.target.wants
ln -s /usr/lib/systemd/system/systemd-journald.service etc/systemd/system/sysinit.target.wants/

pivot_root . srv
umount --lazy /srv
mount --make-rshared /
exec env -i container=muster-test /usr/bin/setpriv \
  --bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time,-syslog,-audit_control,-audit_read \
  /lib/systemd/systemd
