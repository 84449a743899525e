#!/usr/bin/env bash
# Builds rankrun, trains a small language model with 4 ranks, and shows why the policy matters.
set -euo pipefail

# shellcheck source=examples/setup.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/setup.sh"
# shellcheck disable=SC2119  # it needs no further packages
install_packages
cd "$project_root"

bin=build/release/bin
start=build/bytelm.safetensors
text=lib/include/rankrun.h
results=build/quickstart

# train RANKS POLICY trains from the starting checkpoint, and prints a row of the table.
train() {
    local result=$results/$1-$2.safetensors output difference
    output=$("$bin/rankrun" -n "$1" --model "$start" --policy "$2" "$bin/bytelm" train "$text" --save "$result")
    difference=$("$bin/bytelm" compare "$results/1-clone.safetensors" "$result")
    row "$1" "$2" "${output##*loss }" "$difference"
}

row() {
    printf '%-7s%-8s%-19s%s\n' "$@"
}

build_release rankrun_command bytelm list_tensors pipeline
mkdir -p "$results"
"$bin/bytelm" init "$start"

echo "One program, the same batches, three launches:"
echo "  $bin/rankrun -n RANKS --model $start --policy POLICY $bin/bytelm train $text"
echo
row ranks policy loss "weights differ from one process's by"
train 1 clone
train 4 clone
train 4 shared
echo
echo "Under clone each rank steps its own weights, so 4 ranks match one process to rounding."
echo "Under shared, as under torch.multiprocessing.spawn, all 4 step the same weights: each update lands up to 4 times,"
echo "whatever learning rate you chose, and nothing reports an error."
