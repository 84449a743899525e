#!/usr/bin/env bash
# Runs the C tests, and prints how many of the lines of the launcher and the library they ran. It needs GCC.
#
#   tests/coverage/run.sh [CTEST_ARG...]
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"
cd "$project_root"
here=$project_root/tests/coverage build=$project_root/build/coverage

build_counted() {
    echo "Building in build/coverage"
    mkdir -p "$build"
    cc -D_GNU_SOURCE -fPIC -fvisibility=hidden -c "$here/counters.c" -o "$build/counters.o"
    # As built-in functions, fork() and execvp() would reset the counters.
    local compiling="--coverage -fprofile-update=atomic -fdata-sections -fno-builtin"
    local linking="--coverage $build/counters.o -Wl,--wrap=__gcov_exit,-T,$here/counters.ld"
    quietly cmake --preset dev -B "$build" -DCMAKE_C_FLAGS="$compiling" -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS="$linking"
    quietly cmake --build "$build" --parallel "$(nproc)"
}

install_packages check:check-devel pkg-config:pkgconf-pkg-config:pkg-config
build_counted
find "$build" \( -name '*.gcda' -o -name '*.counters' \) -delete
programs=("$build"/bin/*) libraries=("$build"/lib/librankrun.so.0 "$build"/lib/librankrun-*.so)
for module in "${programs[@]}" "${libraries[@]}"; do
    # Larger than any module's counters. Some tests count as another user.
    install -m 666 /dev/null "$module.counters"
    truncate --size=1M "$module.counters"
done

status=0
# Programs built against an installed copy would need gcov's flags.
ctest --test-dir "$build" --parallel "$(nproc)" --output-on-failure --exclude-regex install_install "$@" || status=$?

for program in "${programs[@]}"; do
    COVERAGE_COLLECT=1 "$program"
done
for library in "${libraries[@]}"; do
    [[ ! -e $library ]] || env COVERAGE_COLLECT=1 LD_PRELOAD="$library" true
done
find "$build" -name '*.gcno' -not -path '*/CompilerIdC/*' -print0 |
    xargs -0 gcov --stdout --source-prefix "$project_root" --relative-only 2>/dev/null |
    awk -v missed=build/coverage/missed.txt -f "$here/table.awk"
echo "The lines that never ran are listed in build/coverage/missed.txt"
exit "$status"
