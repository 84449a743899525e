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

The totals count test functions: loops, parameters, start methods and repeats add nothing.
Each ARG goes to ctest or pytest. TEST_LONG=1 runs the soak tests at their full size.
The log of each run that fails is kept in build/failures. For line coverage, see tests/coverage/run.sh.'

arguments=("$@") suites=() runner_arguments=() wrapper=()
is_unprivileged=false is_busy=false denial='' repeats=1
workers=$(($(nproc) + 1)) # one more than the cores, since tests wait
pytest_workers=(--numprocesses "$workers" --maxprocesses 4 --dist loadfile --no-loadscope-reorder)
results='' status=0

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

# list_results SUITE LOG prints "OUTCOME TEST [REASON]" for each run of a test. The C tests log such lines. pytest's are
# made from its XML report, without their parameters; it prints the reasons for its skips itself.
list_results() {
    if [[ $1 != python ]]; then
        grep -aE '^(PASSED|FAILED|SKIPPED) \w+:\w+' "$2" || true
    elif [[ -e build/pytest.xml ]]; then
        awk -v RS='<testcase ' -F '"' 'NR > 1 {
            outcome = /<(failure|error)/ ? "FAILED" : /<skipped/ ? "SKIPPED" : "PASSED"
            sub(/\[.*/, "", $4)
            print outcome, $2 ":" $4
        }' build/pytest.xml
    fi
}

# Counts test functions, however often each ran. One has failed if any of its runs did, and is skipped if all were.
print_totals() {
    sort -u <<<"$results" | awk '
        $1 == "SKIPPED" && NF > 2 { reasons[substr($0, length($1 $2) + 3)]++ }
        NF && !seen[$2]++ { total[$1]++ } # FAILED sorts before PASSED, and that before SKIPPED
        END {
            for (reason in reasons) print "Skipped in " reasons[reason] " of the tests: " reason
            printf "%d passed, %d failed, %d skipped\n", total["PASSED"], total["FAILED"], total["SKIPPED"]
        }'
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
        results+=$(list_results "$name" "$log")$'\n'
    done
}

run_c_tests() {
    local preset=$1 target=all log=build/$1/Testing/Temporary/LastTest.log
    [[ $preset != tsan ]] || target=thread_tests
    build "$preset" "$target"
    repeat "$preset" "$log" \
        "${wrapper[@]}" ctest --preset "$preset" --parallel "$workers" --no-tests=error "${runner_arguments[@]}"
}

# shellcheck disable=SC2317 # it is called through repeat
run_pytest() {
    rm -f build/pytest.xml
    "${wrapper[@]}" tests/python/run.sh --junit-xml=build/pytest.xml "${pytest_workers[@]}" \
        "${runner_arguments[@]}" 2>&1 | tee build/pytest.log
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
print_totals
exit "$status"
