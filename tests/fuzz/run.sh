#!/usr/bin/env bash
# Fuzzes what rankrun parses, with libFuzzer, AddressSanitizer and UndefinedBehaviorSanitizer.
#
#   tests/fuzz/run.sh [SECONDS] [TARGET...]
#
# Each TARGET, a name in tests/fuzz/targets, runs for SECONDS in turn; the default is all, for 60 each. It installs clang
# and its sanitizers' runtime if they are missing. A target's corpus, its log and any input that fails stay in
# build/fuzz/work/TARGET, and the next run goes on from that corpus.
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"
cd "$project_root"

seconds=60
if [[ ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    seconds=$1
    shift
fi
mapfile -t known < <(basename -s .c tests/fuzz/targets/*.c)
(($# > 0)) || set -- "${known[@]}"
for target in "$@"; do
    if [[ " ${known[*]} " != *" $target "* ]]; then
        echo "There is no target \"$target\"; choose from: ${known[*]}" >&2
        exit 2
    fi
done

install_packages clang:clang:clang libclang-rt-dev:compiler-rt llvm:llvm:llvm-symbolizer check:check-devel \
    pkg-config:pkgconf-pkg-config:pkg-config
echo "Building in build/fuzz"
quietly cmake --preset fuzz
quietly cmake --build --preset fuzz --parallel "$(nproc)" --target "${@/#/fuzz_}"

status=0
for target in "$@"; do
    work=build/fuzz/work/$target
    program=$project_root/build/fuzz/bin/fuzz_$target
    mkdir -p "$work"
    if (cd "$work" && "$program" -max_total_time="$seconds" -max_len=4096 -timeout=20 -dict=dictionary corpus 2>log); then
        sed -nE "s/^#([0-9]+)\s+DONE +cov: ([0-9]+).*/$target: no fault in \1 inputs, which reached \2 edges/p" "$work/log"
    else
        tail -n 60 "$work/log" >&2
        echo "$target: failed. To try that input again: cd $work && $program FILE" >&2
        status=1
    fi
done
exit "$status"
