#!/usr/bin/env bash
# Turns fresh namespaces into a machine, and becomes its systemd.
# Usage: init.sh ROOT CGROUP_MOUNTS CONSOLE
set -euo pipefail
root=$1 cgroup_mounts=$2 console=$3

# The network namespace keeps its cables from one boot to the next, and nothing that Docker has put there.
[[ $(readlink /proc/self/ns/net) != $(readlink /proc/1/ns/net) ]]
nft flush ruleset
ip link delete docker0 2>/dev/null || true

mount --bind "$root" "$root"
cd "$root"

# The kernel's settings and devices belong to the real machine. Only those of the network namespace can be written.
mount --types proc proc proc
for path in proc/sys/*/ proc/sysrq-trigger proc/irq; do
  [[ $path == proc/sys/net/ || ! -e $path ]] || mount --bind --read-only "$path" "$path"
done
mount --types sysfs --read-only sysfs sys
mount --types tmpfs tmpfs sys/fs/cgroup
while read -r mountpoint type options; do
  mkdir -p ".$mountpoint"
  mount --types "$type" --options "$options" "$type" ".$mountpoint"
done <"$cgroup_mounts"

mount --types tmpfs --options mode=755 tmpfs dev
cp --archive /dev/{null,zero,full,random,urandom,tty} dev
mkdir dev/pts dev/shm
mount --types devpts --options newinstance,ptmxmode=666 devpts dev/pts
ln --symbolic pts/ptmx dev/ptmx
touch dev/console
mount --bind "$console" dev/console

pivot_root . mnt
umount --lazy /mnt
mount --make-rshared /
# Debian 13's systemd is the last that runs on cgroup v1, and only when told to.
[[ -e /sys/fs/cgroup/cgroup.controllers ]] || legacy=(systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1)
exec setpriv --bounding-set=-sys_module,-sys_time,-sys_rawio,-syslog,-audit_control,-audit_read,-mac_admin \
  env --ignore-environment container=other /sbin/init "${legacy[@]}" <>/dev/console >&0 2>&0
