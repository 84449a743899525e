#!/usr/bin/env bash
# The run.sh of the kit that pack_kit.sh makes: the doctor, the real-GPU suite, then the benchmark, which gets the
# arguments. RANKRUN_CUDART names another runtime than the kit's, and PYTHON_EXEC a Python that has torch.
set -uo pipefail

kit=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
python=${PYTHON_EXEC:-python3}
export LD_LIBRARY_PATH=$kit/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export RANKRUN_CUDART=${RANKRUN_CUDART:-$kit/lib/libcudart.so}
failed=()

step() {
    echo "== ${*#"$kit/"}"
    "$@" || failed+=("${*#"$kit/"}")
}

# Without a GPU every test would skip, which here must not look like a pass.
"$kit/bin/rankrun" --check -q --ranks gpu || exit

step "$kit/bin/rankrun" --doctor
for suite in backend handles doctor; do
    step "$kit/bin/gpu_${suite}_test"
done
for method in spawn fork forkserver; do
    step env "TEST_START_METHOD=$method" "$kit/bin/gpu_job_test"
done
if "$python" -c 'import torch' 2>/dev/null; then
    step "$python" "$kit/bench.py" "$kit" "$@"
else
    failed+=("the benchmark, since $python has no torch; set PYTHON_EXEC")
fi

if ((${#failed[@]} > 0)); then
    printf 'FAILED: %s\n' "${failed[@]}"
    exit 1
fi
echo "Everything passed."
