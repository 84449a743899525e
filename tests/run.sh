#!/usr/bin/env bash
# Installs what the tests need, builds rankrun and runs the tests.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../examples/setup.sh"
cd "$project_root"

usage='usage: tests/run.sh [OPTION...] [SUITE...] [-- ARG...]

Suites; with none, c and python:
  c         every C test, on the release build
  python    the tests of the Python package; installs PyPI'\''s torch, about 6 GB, under ~/.cache/rankrun
  asan      the C tests under AddressSanitizer and UndefinedBehaviorSanitizer
  tsan      the tests that use threads, under ThreadSanitizer

Options, which combine:
  --unprivileged   if started as root, builds and tests a copy of the tree as the user "nobody"
  --deny ERROR     fails the newer system calls: with ENOSYS as an old kernel does, or EPERM as a strict container
  --busy           keeps every core busy meanwhile
  --repeat N       runs each suite N times

Each ARG goes to ctest or pytest. TEST_LONG=1 runs the soak tests at their full size.
The log of each run that fails is kept in build/failures. For line coverage, see tests/coverage/run.sh.'

arguments=("$@") suites=() runner_arguments=() wrapper=()
is_unprivileged=false is_busy=false denial='' repeats=1
pytest_workers=(--numprocesses logical --maxprocesses 4 --dist loadfile)
passed=0 failed=0 skipped=0 status=0

refuse() {
    printf '%s\n\n%s\n' "$1" "$usage" >&2
    exit 2
}

read_arguments() {
    while (($# > 0)); do
        case $1 in
        c | python | asan | tsan) suites+=("$1") ;;
        --unprivileged) is_unprivileged=true ;;
        --busy) is_busy=true ;;
        --deny)
            [[ ${2:-} =~ ^(ENOSYS|EPERM)$ ]] || refuse "--deny takes ENOSYS or EPERM."
            denial=$2 && shift
            ;;
        --repeat)
            [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || refuse "--repeat takes a number from 1."
            repeats=$2 && shift
            ;;
        -h | --help) echo "$usage" && exit ;;
        --) runner_arguments=("${@:2}") && break ;;
        *) refuse "There is no suite or option \"$1\"." ;;
        esac
        shift
    done
    ((${#suites[@]} > 0)) || suites=(c python)
}

has_python_suite() {
    [[ " ${suites[*]} " == *" python "* ]]
}

# The checkout and root's cache may be out of that user's reach, so it gets copies.
rerun_as_nobody() {
    local nobody=65534 python_env
    home=$(mktemp -d /tmp/rankrun-nobody-XXXXXX)
    trap 'rm -rf "$home"' EXIT
    mkdir -p "$home/tree" "$home/.cache/rankrun" build
    tar --create --exclude=./build --exclude=./.git . | tar --extract --directory="$home/tree"
    chown -R "$nobody:$nobody" "$home"
    if has_python_suite; then
        python_env=$(tests/python/run.sh --env)
        cp -al "$python_env" "$home/.cache/rankrun" 2>/dev/null || cp -a "$python_env" "$home/.cache/rankrun"
    fi
    env --chdir="$home/tree" --unset=XDG_CACHE_HOME --unset=TMPDIR HOME="$home" USER=nobody LOGNAME=nobody \
        setpriv --reuid="$nobody" --regid="$nobody" --clear-groups tests/run.sh "${arguments[@]}" || status=$?
    [[ ! -d $home/tree/build/failures ]] || cp -R "$home/tree/build/failures" build
    exit "$status"
}

# Each spinner ends when this script has.
occupy_cores() {
    for _ in $(seq "$(nproc)"); do
        while kill -0 $$; do :; done &>/dev/null &
    done
}

build() {
    echo "Building in build/$1"
    quietly cmake --preset "$1" -DRANKRUN_TESTS=ON
    quietly cmake --build --preset "$1" --parallel "$(nproc)" --target "${2:-all}"
}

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

# repeat NAME LOG COMMAND... runs a command that writes LOG, as often as was asked.
repeat() {
    local name=$1 log=$2 run kept
    for ((run = 1; run <= repeats; run++)); do
        ((repeats == 1)) || echo "Run $run of $repeats"
        if ! "${@:3}"; then
            status=1
            kept=build/failures/$name-$(date +%Y%m%d-%H%M%S)-$run.log
            install -D -m 644 "$log" "$kept"
            echo "The log is kept as $kept"
        fi
        count_results "$log"
    done
}

run_c_tests() {
    local preset=$1 log=build/$1/Testing/Temporary/LastTest.log
    build "$preset"
    repeat "$preset" "$log" \
        "${wrapper[@]}" ctest --preset "$preset" --parallel "$(nproc)" --no-tests=error "${runner_arguments[@]}"
    sed -n 's/^SKIPPED [^:]*: //p' "$log" | sort | uniq -c | sed -E 's/^ *([0-9]+)/Skipped \1:/'
}

# shellcheck disable=SC2317 # it is called through repeat
run_pytest() {
    "${wrapper[@]}" tests/python/run.sh "${pytest_workers[@]}" "${runner_arguments[@]}" 2>&1 | tee build/pytest.log
}

read_arguments "$@"
install_packages check:check-devel pkg-config:pkgconf-pkg-config:pkg-config
if has_python_suite; then
    install_packages python3-venv:python3 python3-dev:python3-devel
fi
if $is_unprivileged && ((EUID == 0)); then
    rerun_as_nobody
fi
if [[ $denial ]]; then
    build release fault_deny
    wrapper=(build/release/bin/fault_deny "$denial")
fi
if $is_busy; then
    occupy_cores
fi
mkdir -p build
for suite in "${suites[@]}"; do
    case $suite in
    c) run_c_tests release ;;
    asan | tsan) run_c_tests "$suite" ;;
    python) repeat python build/pytest.log run_pytest ;;
    esac
done
echo "$passed passed, $failed failed, $skipped skipped"
exit "$status"
