"""Debian's older kernels under qemu, with real file systems and block devices for faro."""
