#!/usr/bin/env bash
# Runs the Python tests on the oldest and the newest supported versions. Each gets an environment of about 6 GB, as
# run.sh describes, so CI leaves this out.
#
#   versions.sh [oldest | newest] [PYTEST_ARG...]
#
# An interpreter that is not on the PATH is installed beside those environments, if micromamba is there to do it.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rankrun

declare -A python=([oldest]=3.10 [newest]=3.14)
declare -A pins=([oldest]='torch==2.4.* transformers==4.*' [newest]='') # transformers 5 needs a newer torch

find_interpreter() {
    local name=python$1 own=$cache/interpreter-$1
    if "$name" -c '' 2>/dev/null; then
        command -v "$name"
    elif command -v micromamba >/dev/null; then
        [[ -x $own/bin/$name ]] || micromamba create --quiet --yes --prefix "$own" --channel conda-forge "python=$1" >&2
        echo "$own/bin/$name"
    else
        echo "There is no $name on the PATH; install it, or micromamba." >&2
        return 1
    fi
}

ends=(oldest newest)
if [[ ${1:-} == oldest || ${1:-} == newest ]]; then
    ends=("$1") && shift
fi
status=0
for end in "${ends[@]}"; do
    echo "The $end: Python ${python[$end]} with ${pins[$end]:-the newest packages}"
    interpreter=$(find_interpreter "${python[$end]}")
    TEST_PYTHON=$interpreter TEST_PINS=${pins[$end]} "$here/../run.sh" python -- "$@" || status=1
done
exit "$status"
