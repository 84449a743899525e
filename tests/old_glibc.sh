#!/usr/bin/env bash
# Builds the whole tree with GCC 14 against glibc 2.28 (RHEL 8), with warnings as errors: the tests and the Python
# extension too. Arguments go to "cmake --build".
#
# It needs micromamba, and keeps conda-forge's toolchain under the user's cache folder.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"
# shellcheck source=packaging/old_toolchain.sh
source "$project_root/packaging/old_toolchain.sh"

build=$project_root/build/old-glibc
quietly cmake -S "$project_root" -B "$build" "${toolchain_options[@]}" -DPython_EXECUTABLE="$toolchain/bin/python" \
    -DCMAKE_CUDA_COMPILER=NOTFOUND -DRANKRUN_WERROR=ON -DRANKRUN_TESTS=ON -DRANKRUN_PYTHON=ON
cmake --build "$build" --parallel "$(nproc)" "$@"
