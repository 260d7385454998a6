#!/bin/bash
# build-image.sh RUNTIME_USR WORK IMAGE ARCHIVE BUILD_ARGUMENT...: builds WORK/Dockerfile on
# WORK/base.tar. It covers what buildah writes to, so it first takes mounts of its own.
set -euo pipefail
if (($$ != 1)); then exec unshare --mount --net --pid --kill-child --mount-proc "$0" "$@"; fi
runtime=$1 work=$2 image=$3 archive=$4
shift 4

mkdir "$work"/{etc,etc-work,lib}
mount -t overlay -o "lowerdir=$runtime:/usr" overlay /usr
mount -t overlay -o "lowerdir=/etc,upperdir=$work/etc,workdir=$work/etc-work" overlay /etc
mount --bind "$work/lib" /var/lib
mount -t tmpfs tmpfs /run
mkdir -p /etc/containers
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >/etc/containers/policy.json

export STORAGE_DRIVER=vfs
buildah pull --quiet "docker-archive:$work/base.tar"
# Left alone, buildah raises its limits, which not every root may do.
limits=(--ulimit "nofile=$(ulimit -n):$(ulimit -n)" --ulimit nproc=4096:4096)
buildah build --isolation chroot --pull-never "${limits[@]}" --file "$work/Dockerfile" \
  --tag "$image" "$@"
buildah push --quiet "$image" "docker-archive:$archive:$image"
