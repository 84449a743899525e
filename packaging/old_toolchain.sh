# shellcheck shell=bash
# Installs GCC 14 for glibc 2.28 (RHEL 8) from conda-forge, under the user's cache folder. It needs micromamba.
# Source it after examples/setup.sh: it sets `toolchain` to that folder, and `toolchain_options` to CMake's options.

packages=(gcc_linux-64=14 sysroot_linux-64=2.28 python=3.10 jansson libnuma zlib check cuda-cudart-dev cuda-crt)
toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/rankrun/old-glibc-$(cksum <<<"${packages[*]}" | cut -d ' ' -f 1)

if [[ ! -e $toolchain/complete ]]; then
    if [[ $(uname -m) != x86_64 ]] || ! has_command micromamba; then
        echo "This needs x86-64, and micromamba on the PATH; see https://mamba.readthedocs.io" >&2
        exit 2
    fi
    install_packages pkg-config:pkgconf-pkg-config:pkg-config
    echo "Installing into $toolchain: ${packages[*]}" >&2
    quietly micromamba create --yes --prefix "$toolchain" --override-channels --channel conda-forge "${packages[@]}"
    # conda-forge has no inih, and no static build of the other two. Those of Debian 12 need nothing new of glibc.
    cp "$(pkg-config --variable=includedir inih)/ini.h" "$toolchain/include"
    cp "$(pkg-config --variable=libdir inih)"/lib{inih.so*,inih.a,jansson.a,numa.a} "$toolchain/lib"
    touch "$toolchain/complete"
fi

# pkg-config must not find the system's libraries, such as MPI: they need its glibc.
export PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig
# shellcheck disable=SC2034 # it is for the caller
toolchain_options=(
    -DCMAKE_C_COMPILER="$toolchain/bin/x86_64-conda-linux-gnu-gcc"
    -DCMAKE_PREFIX_PATH="$toolchain"
    -DCMAKE_EXE_LINKER_FLAGS="-Wl,-rpath-link,$toolchain/lib"
    -DCUDAToolkit_ROOT="$toolchain/targets/x86_64-linux"
    -DRANKRUN_CUDA=ON
)
