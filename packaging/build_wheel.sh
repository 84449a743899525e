#!/usr/bin/env bash
# Builds the sdist, and from that a wheel for manylinux_2_28 with GPU support, into dist/ or the folder that is named.
# It installs a toolchain, with build and auditwheel, under the user's cache folder; see old_toolchain.sh.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"
# shellcheck source=packaging/old_toolchain.sh
source "$project_root/packaging/old_toolchain.sh"

dist=${1:-$project_root/dist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
PATH=$toolchain/bin:$PATH

quietly python -m pip install auditwheel build patchelf wheel
# An MPI plug-in would need that MPI's libraries, which are the cluster's to provide.
quietly env CMAKE_ARGS="${toolchain_options[*]@Q} -DRANKRUN_MPI=OFF" python -m build --outdir "$scratch" "$project_root"

# This compiler has every file look for its libraries in the toolchain's folder first.
quietly wheel unpack --dest "$scratch/files" "$scratch"/*.whl
others=("$scratch"/files/*/{*.data/scripts/rankrun,rankrun/rankrun,_rankrun_startup/*.so})
# shellcheck disable=SC2016 # it is the dynamic loader that expands this
patchelf --set-rpath '$ORIGIN' "$scratch"/files/*/rankrun/_native*.so "${others[@]}" # which also wipes the old text
patchelf --remove-rpath "${others[@]}"
quietly wheel pack --dest-dir "$scratch" "$scratch"/files/*

quietly auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "$dist" "$scratch"/*.whl
cp "$scratch"/*.tar.gz "$dist"
du -h "$dist"/rankrun-*
