#!/usr/bin/env bash
# Packs what proves rankrun on a real GPU into build/gpu-kit. It downloads the wheels of pip and pytest, since the
# machine that it is for may have no network. Usage: tests/gpu/pack_kit.sh
set -euo pipefail
# shellcheck source=examples/setup.sh
source "$(dirname "$0")/../../examples/setup.sh"
cd "$project_root"

build=build/release kit=build/gpu-kit
python=$(tests/python/run.sh --env)/bin/python

quietly cmake --preset release -DRANKRUN_TESTS=ON -DRANKRUN_CUDA=ON
quietly cmake --build "$build" --parallel "$(nproc)" --target gpu_kit_programs
rm -rf "$kit"
mkdir -p "$kit"/{bin,lib,tests/python/programs}
for program in gpu_{backend,doctor,handles,job,upload}_test gpu_rank rankrun bytelm bytelm_cuda; do
    # The examples are missing where there is no nvcc, and their test then says so.
    [[ $program == bytelm* && ! -x $build/bin/$program ]] || install -s "$build/bin/$program" "$kit/bin"
done
ldd "$build"/bin/{gpu_*,rankrun} | awk '$3 ~ /^\// && $1 !~ /^lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so/ { print $3 }' |
    sort -u | xargs -d '\n' cp -L -t "$kit/lib"
cp -L "$(sed -n 's/^CUDA_RUNTIME:FILEPATH=//p' "$build/CMakeCache.txt")" "$kit/lib/libcudart.so"

quietly "$python" -m pip wheel --no-build-isolation --no-deps --wheel-dir "$kit/wheels" \
    --config-settings=build-dir=build/gpu-kit-wheel --config-settings=cmake.define.RANKRUN_CUDA=ON .
quietly "$python" -m pip download --only-binary :all: --dest "$kit/wheels" pip pytest
cp tests/python/{conftest,gloo_exit,support,test_real_gpu}.py "$kit/tests/python"
cp tests/python/programs/*on_gpu.py "$kit/tests/python/programs"
cp tests/gpu/kit/*.py "$kit"
echo "Copy $kit ($(du -sh "$kit" | cut -f1)) to the machine with the GPU, and run this there: python3 gpu-kit/run.py"
