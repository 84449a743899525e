#!/usr/bin/env bash
# Builds rankrun, runs it beside its peers and prints a table. See "run.sh --help".
#
# It installs what is missing of: a C toolchain, MPICH and Open MPI from the system's packages; the Python tests'
# environment, with torch, under ~/.cache/rankrun; matplotlib and this checkout's package under build/bench; and GPT-2
# and SmolLM2 in the hub cache.
set -euo pipefail

# shellcheck source=examples/setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/../../examples/setup.sh"

here=$project_root/tests/bench
release=$project_root/build/release
work=$project_root/build/bench

build_programs() {
    local flags=(-std=c11 -D_GNU_SOURCE -O3 -march=native -pthread)
    local library=(-I"$project_root/lib/include" -L"$release/lib" "-Wl,-rpath,$release/lib" -lrankrun)
    build_release rankrun rankrun_command
    mkdir -p "$work/bin"
    cc "${flags[@]}" -o "$work/bin/greet" "$here/programs/greet.c"
    cc "${flags[@]}" -o "$work/bin/read_model" "$here/programs/read_model.c" "${library[@]}"
    cc "${flags[@]}" -o "$work/bin/heartbeat" "$here/programs/heartbeat.c" "${library[@]}"
    cc "${flags[@]}" -o "$work/bin/collectives" "$here/collectives.c" "${library[@]}"
    rm -f "$work/bin/collectives_mpi"
    "$(command -v mpicc.openmpi || echo mpicc)" "${flags[@]}" -DBENCH_MPI -o "$work/bin/collectives_mpi" \
        "$here/collectives.c" || echo "Open MPI's collectives will fail: install its mpicc and headers" >&2
}

# The package goes into a small environment that is laid over the tests' large one.
install_python_packages() {
    local base python=$work/env/bin/python site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
    base=$("$project_root/tests/python/run.sh" --env)
    echo "Installing matplotlib and rankrun into $work/env" >&2
    "$base/bin/python" -m venv --without-pip "$work/env"
    "$base/bin/python" -c "$site_packages" >"$("$python" -c "$site_packages")/shared.pth"
    quietly "$python" -m pip install matplotlib
    quietly "$python" -m pip install --no-build-isolation --no-deps --config-settings=build-dir="$work/cmake" \
        "$project_root"
}

# Help, and the refusal of an argument, need not wait for the build.
if has_command python3; then
    help=$(python3 "$here/driver/arguments.py" "$@")
    if [[ $help ]]; then
        echo "$help"
        exit
    fi
fi

case " $* " in
*" --no-build "*)
    if [[ ! -x $work/env/bin/python ]]; then
        echo "Nothing has been built in $work yet; leave out --no-build" >&2
        exit 2
    fi
    ;;
*)
    install_packages mpich:mpich:mpiexec.hydra openmpi-bin:openmpi libopenmpi-dev:openmpi-devel
    build_programs
    if [[ " $* " == *" upload "* ]]; then
        quietly cmake -S "$project_root" -B "$release" -DRANKRUN_TESTS=ON -DRANKRUN_CUDA=ON
        quietly cmake --build "$release" --target cuda_standin
    fi
    install_python_packages
    ;;
esac

PYTHONPATH=$here exec "$work/env/bin/python" -m driver "$@"
