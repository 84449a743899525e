#!/usr/bin/env bash
# Builds the whole tree with GCC 14 against glibc 2.28 (RHEL 8), with warnings as errors: the tests and the Python
# extension too. Arguments go to "cmake --build".
#
# It needs micromamba, and keeps conda-forge's toolchain under the user's cache folder.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"

packages=(gcc_linux-64=14 sysroot_linux-64=2.28 python=3.10 jansson libnuma zlib check)
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/rankrun/old-glibc-$(cksum <<<"${packages[*]}" | cut -d ' ' -f 1)
build=$project_root/build/old-glibc

if [[ ! -e $prefix/complete ]]; then
    if ! has_command micromamba; then
        echo "This needs micromamba on the PATH; see https://mamba.readthedocs.io" >&2
        exit 2
    fi
    install_packages pkg-config:pkgconf-pkg-config:pkg-config
    echo "Installing into $prefix: ${packages[*]}" >&2
    quietly micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}"
    # conda-forge has no inih. The system's needs nothing new of glibc.
    cp "$(pkg-config --variable=includedir inih)/ini.h" "$prefix/include"
    cp "$(pkg-config --variable=libdir inih)"/libinih.so* "$prefix/lib"
    touch "$prefix/complete"
fi

# pkg-config must not find the system's libraries, such as MPI: they need its glibc.
export PKG_CONFIG_LIBDIR=$prefix/lib/pkgconfig
quietly cmake -S "$project_root" -B "$build" -DCMAKE_C_COMPILER="$prefix/bin/x86_64-conda-linux-gnu-gcc" \
    -DCMAKE_PREFIX_PATH="$prefix" -DPython_EXECUTABLE="$prefix/bin/python" -DCMAKE_CUDA_COMPILER=NOTFOUND \
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$prefix/lib" -DRANKRUN_WERROR=ON -DRANKRUN_TESTS=ON -DRANKRUN_PYTHON=ON
cmake --build "$build" --parallel "$(nproc)" "$@"
