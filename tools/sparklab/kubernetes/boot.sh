#!/bin/bash
# boot.sh NAME FOLDER RUNTIME_USR CONTROLLER...: process 1 of one machine of the cluster, in fresh
# namespaces. It hides whatever of the host a kubelet would change, and then lives until its
# standard input closes. The kernel ends the machine's other processes with it.
set -euo pipefail
name=$1 folder=$2 runtime=$3
shift 3
if (($$ != 1)); then
  echo "boot.sh would change the host's mounts; start it through tools/cluster.py" >&2
  exit 1
fi

hostname "$name"
ip link set lo up
mount -t overlay -o "lowerdir=$runtime:/usr" overlay /usr
mount -t tmpfs tmpfs /run
mount --bind "$folder/hosts" /etc/hosts
for path in mnt var/lib var/log; do
  mkdir -p "$folder/$path"
  mount --bind "$folder/$path" "/$path"
done

# Mounted anew in a cgroup namespace, each hierarchy shows only this machine's part.
umount --recursive /sys
mount -t sysfs -o ro sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
for controller in "$@"; do
  mkdir "/sys/fs/cgroup/${controller#name=}"
  mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
done

# Only the network's sysctls belong to the namespace. The others are the host's, and read-only here.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
# A kubelet insists on these values, so it reads them from plain files.
pretend() {
  echo "$2" >"/run/sysctl-${1//\//.}"
  mount --bind "/run/sysctl-${1//\//.}" "/proc/sys/$1"
}
pretend kernel/keys/root_maxbytes 25000000
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
if [[ -e /dev/kmsg ]]; then mount --bind /dev/null /dev/kmsg; fi

# For pods that ask for mount propagation. None of it reaches the host, whose tie unshare has cut.
mount --make-rshared /
echo booted
read -r || true
