#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. When it ends, so does the guest.
set -eu
[ $$ = 1 ]

/bin/busybox mkdir -p /busybox /dev /proc /sys /tmp
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /busybox
# The packages' own programs come before busybox's. No udev makes the devices' files here.
export PATH=/usr/sbin:/usr/bin:/sbin:/bin:/busybox DM_DISABLE_UDEV=1 MDADM_NO_UDEV=1
export PYTHONPATH=/opt FARO_BIN=/opt/faro
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
ip link set lo up
modprobe -a virtio_pci virtio_blk ext4 xfs raid0 dm-crypt
exec python3 -m sparklab.kernels.guest
