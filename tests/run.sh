#!/usr/bin/env bash
# Installs what the tests need, builds rankrun and runs the tests.
#
#   tests/run.sh [SUITE...]
#
#   c        every C test, on the release build
#   python   the Python package's tests; sets up an environment with torch under ~/.cache/rankrun
#   asan     the C tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   tsan     the tests that use threads, under ThreadSanitizer
#
# With no SUITE it runs c and python. TEST_LONG=1 runs the soak tests at their full size.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"
cd "$project_root"

passed=0 failed=0 skipped=0 status=0

# Adds up the closing lines of the test programs, or of pytest, in a log.
count_results() {
    local word count
    while read -r count word; do
        case $word in
        passed) passed=$((passed + count)) ;;
        failed) failed=$((failed + count)) ;;
        skipped) skipped=$((skipped + count)) ;;
        esac
    done < <(grep -aE '^=* ?[0-9]+ (passed|failed|skipped)' "$1" | grep -oE '[0-9]+ (passed|failed|skipped)')
}

run_c_tests() {
    local preset=$1
    echo "Building in build/$preset"
    quietly cmake --preset "$preset" -DRANKRUN_TESTS=ON
    quietly cmake --build --preset "$preset" --parallel "$(nproc)"
    ctest --preset "$preset" --parallel "$(nproc)" --no-tests=error || status=1
    local log=build/$preset/Testing/Temporary/LastTest.log
    grep -a '^SKIPPED' "$log" | sort -u || true
    count_results "$log"
}

run_python_tests() {
    command -v micromamba >/dev/null || install_packages python3-venv:python3 python3-dev:python3-devel
    mkdir -p build
    tests/python/run.sh 2>&1 | tee build/pytest.log || status=1
    count_results build/pytest.log
}

(($# > 0)) || set -- c python
install_packages check:check-devel pkg-config:pkgconf-pkg-config:pkg-config
for suite in "$@"; do
    case $suite in
    c) run_c_tests release ;;
    asan | tsan) run_c_tests "$suite" ;;
    python) run_python_tests ;;
    *)
        echo "There is no suite \"$suite\"; choose from c, python, asan and tsan." >&2
        exit 2
        ;;
    esac
done
echo "$passed passed, $failed failed, $skipped skipped"
exit "$status"
