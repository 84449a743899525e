#!/usr/bin/env bash
# Packs the real-GPU suite and benchmark into build/gpu-kit, which runs on a machine that has only the NVIDIA driver
# and a C library at least as new as this one's. Usage: tests/gpu/pack_kit.sh [BUILD_FOLDER]
set -euo pipefail

root=$(CDPATH='' cd -- "$(dirname -- "$0")/../.." && pwd)
build=${1:-$root/build/release}
kit=$root/build/gpu-kit
programs=(gpu_backend_test gpu_handles_test gpu_doctor_test gpu_job_test gpu_rank rankrun)

if (($# == 0)); then
    cmake -S "$root" --preset release -DRANKRUN_TESTS=ON -DRANKRUN_CUDA=ON
fi
cmake --build "$build" --parallel "$(nproc)" --target gpu_kit_programs
for example in bytelm bytelm_cuda; do
    if [[ -x $build/bin/$example ]]; then
        programs+=("$example")
    fi
done

rm -rf "$kit"
mkdir -p "$kit/bin" "$kit/lib"
for program in "${programs[@]}"; do
    cp "$build/bin/$program" "$kit/bin/"
done
ldd "$kit"/bin/* | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' | sort -u |
    xargs -d '\n' cp -L -t "$kit/lib"
cp -L "$(sed -n 's/^CUDA_RUNTIME:FILEPATH=//p' "$build/CMakeCache.txt")" "$kit/lib/libcudart.so"
cp "$root/tests/gpu/bench.py" "$kit/"
cp "$root/tests/gpu/run_kit.sh" "$kit/run.sh"
echo "Copy $kit ($(du -sh "$kit" | cut -f1)) to the machine with the GPU, and run its run.sh there."
