#!/bin/bash
# Boots a machine of two NUMA nodes under qemu, and checks where ranks run and where their pages land. Opt-in; needs
# Debian on x86-64, and root only to install qemu-system-x86 and cpio. The kernel and busybox are only unpacked.
#
#   [BUILD_DIR=build/dev] tests/cluster/numa_guest.sh
set -euo pipefail
# shellcheck source=tests/cluster/common.sh
source "$(dirname "$0")/common.sh"

work=$build_dir/cluster/numa_guest
kernel_package=$(apt-cache depends linux-image-cloud-amd64 | awk '$1 == "Depends:" { print $2; exit }')

# Programs and their libraries have the same paths in the guest as here.
make_initramfs() {
    local programs=("$build_dir/bin/rankrun" "$build_dir/bin/rank_placement")
    mkdir -p "$work"/root/{bin,dev,proc,sys,tmp}
    ldd "${programs[@]}" | sed -nE 's|^[^/]*(/.*) \(0x.*|\1|p' | sort -u |
        xargs -d '\n' cp --dereference --parents -t "$work/root" "${programs[@]}"
    ln -s "${programs[@]}" "$work/root/bin"
    cp "$(find "$unpacked" -type f -path '*/bin/busybox')" "$work/root/bin"
    cp "$here/numa_guest_init.sh" "$work/root/init"
    (cd "$work/root" && find . | cpio --quiet --create --format newc) >"$work/initramfs"
}

require_programs rankrun rank_placement
install_packages qemu-system-x86 cpio
unpack_packages "$kernel_package" busybox-static
rm -rf "$work"
make_initramfs

# Without automatic balancing, a page stays where it was first put.
timeout 900 qemu-system-x86_64 -accel tcg -cpu Nehalem -nodefaults -display none -no-reboot -serial "file:$work/console" \
    -m 1G -smp 4,sockets=2,cores=2,threads=1 \
    -object memory-backend-ram,id=m0,size=512M -numa node,nodeid=0,cpus=0-1,memdev=m0 \
    -object memory-backend-ram,id=m1,size=512M -numa node,nodeid=1,cpus=2-3,memdev=m1 \
    -kernel "$unpacked/boot/vmlinuz-${kernel_package#linux-image-}" -initrd "$work/initramfs" \
    -append 'console=ttyS0 loglevel=1 panic=-1 numa_balancing=disable'
tr -d '\r' <"$work/console"
grep -q '^all passed' "$work/console"
