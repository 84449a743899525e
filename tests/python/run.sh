#!/usr/bin/env bash
# Installs the package from this checkout into a test environment, and runs the Python tests there.
#
#   run.sh [PYTEST_ARG...]   runs the tests
#   run.sh --env             only sets the environment up, and prints its path
#
# The environment is kept under the user's cache folder, and is made again when requirements.txt changes.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rankrun
env=$cache/python-$(cksum <"$here/requirements.txt" | cut -d ' ' -f 1)

create_environment() {
    echo "Installing into $env: torch, $(grep -v '^#' "$here/requirements.txt" | xargs)"
    rm -rf "$env"
    if command -v micromamba >/dev/null; then
        # conda-forge has a build of torch without CUDA, a tenth the size of PyPI's.
        micromamba create --quiet --yes --prefix "$env" --channel conda-forge python=3.11 pip pytorch-cpu numpy
    else
        python3 -m venv "$env"
        "$env/bin/python" -m pip install --quiet torch
    fi
    "$env/bin/python" -m pip install --quiet --requirement "$here/requirements.txt"
    touch "$env/complete"
}

export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
mkdir -p "$cache"
(
    flock 9
    [ -e "$env/complete" ] || create_environment
) 9>"$cache/lock" >&2

if [ "${1:-}" = --env ]; then
    echo "$env"
    exit
fi

# Clones share the large environment, so each installs its own package into a small one that is laid over it.
overlay=$root/build/python/env
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$env/bin/python" -m venv --clear --without-pip "$overlay"
"$env/bin/python" -c "$site_packages" >"$("$overlay/bin/python" -c "$site_packages")/shared.pth"
"$overlay/bin/python" -m pip install --quiet --no-build-isolation --no-deps \
    --config-settings=build-dir="$root/build/python/cmake" "$root"

cd "$root"
exec "$overlay/bin/python" -m pytest "$@"
