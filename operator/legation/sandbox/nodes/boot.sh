#!/usr/bin/env bash
# The first process of a node, in namespaces of its own. When it ends, the kernel ends every pod and drops every mount.
# Usage: boot.sh NAME FILES LOGS, where FILES is the folder that node.py filled.
set -euo pipefail
name=$1 files=$2 logs=$3

hostname "$name"

# The kernel's settings belong to the machine. A kubelet insists on some, so it is shown files that hold them already.
for folder in /proc/sys/*/; do
  [[ $folder == /proc/sys/net/ ]] || mount --bind --read-only "$folder" "$folder"
done
for setting in "$files"/sysctl/*; do
  path=${setting##*/}
  mount --bind "$setting" "/proc/sys/${path//.//}"
done

mount --types sysfs --read-only sysfs /sys
mount --types tmpfs tmpfs /sys/fs/cgroup
while read -r mountpoint type options; do
  mkdir -p "$mountpoint"
  mount --types "$type" --options "$options" "$type" "$mountpoint"
done <"$files/cgroup-mounts"
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then # cgroup v2 hands controllers down only from an empty group
  mkdir /sys/fs/cgroup/init
  while read -r pid; do
    ((pid == 0)) || echo "$pid" >/sys/fs/cgroup/init/cgroup.procs || true
  done </sys/fs/cgroup/cgroup.procs
fi

mount --types tmpfs tmpfs /run
mount --bind "$files/lib" /var/lib
mount --bind "$files/log" /var/log
mount --make-rshared / # among the node's own mounts: unshare has cut them off from the machine's

ip link set lo up
echo 1 >/proc/sys/net/ipv4/ip_forward
touch "$files/isolated"
until [[ -e $files/connected ]]; do sleep 0.1; done
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
  sed 's/\b\(\w\)/+\1/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

containerd --config="$files/containerd.toml" &>"$logs/$name-containerd.log" &
until [[ -S /run/containerd/containerd.sock ]]; do
  kill -0 $!
  sleep 0.1
done
kubelet --config="$files/kubelet.json" --kubeconfig="$files/kubelet.kubeconfig" --node-ip="$(<"$files/connected")" \
  &>"$logs/$name-kubelet.log" &
kube-proxy --config="$files/kube-proxy.json" &>"$logs/$name-kube-proxy.log" &
wait -n || true
echo "containerd, the kubelet or kube-proxy has ended; see $logs/$name-*.log" >&2
exit 1
