#!/usr/bin/env bash
# Installs the package from this checkout into a test environment, and runs the Python tests there.
#
#   run.sh [PYTEST_ARG...]   runs the tests
#   run.sh --env             only sets the environment up, and prints its path
#
# The environment has PyPI's torch, which with its CUDA libraries takes about 6 GB. It is kept under the user's cache
# folder, and is made again when requirements.txt changes. TEST_PYTHON names its interpreter, by default python3, and
# TEST_PINS holds packages at other versions than the newest, as in "torch==2.4.* numpy<2".
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/rankrun
read -ra pins <<<"${TEST_PINS:-}"
name=python-$(printf %s "${TEST_PYTHON:-}" "${pins[@]}" | cat "$here/requirements.txt" - | cksum | cut -d ' ' -f 1)
env=$cache/$name

create_environment() {
    echo "Installing into $env: $(grep -v '^#' "$here/requirements.txt" | xargs) ${pins[*]}"
    "${TEST_PYTHON:-python3}" -m venv --clear "$env"
    "$env/bin/python" -m pip install --quiet --requirement "$here/requirements.txt" "${pins[@]}"
    touch "$env/complete"
}

export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
mkdir -p "$cache"
(
    flock 9
    [ -e "$env/complete" ] || create_environment
) 9>"$env.lock" >&2

if [ "${1:-}" = --env ]; then
    echo "$env"
    exit
fi

# Clones share the large environment, so each installs its own package into a small one that is laid over it.
overlay=$root/build/$name/env
site_packages='import sysconfig; print(sysconfig.get_path("purelib"))'
"$env/bin/python" -m venv --clear --without-pip "$overlay"
overlay_packages=$("$overlay/bin/python" -c "$site_packages")
"$env/bin/python" -c "$site_packages" >"$overlay_packages/shared.pth"
cp "$here/gloo_exit.py" "$overlay_packages"
echo 'import gloo_exit' >"$overlay_packages/gloo_exit.pth"
"$overlay/bin/python" -m pip install --quiet --no-build-isolation --no-deps \
    --config-settings=build-dir="$root/build/$name/cmake" "$root"

cd "$root"
exec "$overlay/bin/python" -m pytest "$@"
