# shellcheck shell=bash
# Gets a fresh clone ready to run. Source it, then call install_packages and build_release.

project_root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)

# Each is DEBIAN_NAME[:FEDORA_NAME[:COMMAND]]. If COMMAND is on the PATH, the package is not needed.
build_packages=(
    gcc:gcc:cc
    make:make:make
    cmake:cmake:cmake
    libc6-dev:glibc-devel
    libinih-dev:inih-devel
    libnuma-dev:numactl-devel
    libjansson-dev:jansson-devel
    zlib1g-dev:zlib-devel
)

has_command() {
    command -v "$1" >/dev/null
}

# Runs a command, and shows its output only if it fails.
quietly() {
    local output status=0
    output=$("$@" 2>&1) || status=$?
    if ((status != 0)); then
        printf '%s\n' "$output" "This failed: $*" >&2
    fi
    return "$status"
}

# Prints the name on this system of each of the given packages that is not installed.
list_missing_packages() {
    local package debian fedora command
    for package in "$@"; do
        IFS=: read -r debian fedora command <<<"$package"
        if [[ $command ]] && has_command "$command"; then
            continue
        elif has_command apt-get; then
            [[ $(dpkg-query -W -f '${Status}' "$debian" 2>/dev/null) == *" ok installed"* ]] || echo "$debian"
        elif has_command dnf; then
            rpm -q --whatprovides "${fedora:-$debian}" >/dev/null || echo "${fedora:-$debian}"
        fi
    done
}

# install_packages [PACKAGE...] installs what is missing of the build's packages and the given ones, which are written
# as in build_packages. It does nothing on a system with neither apt-get nor dnf: there CMake names what is missing.
install_packages() {
    local missing as_root=(env DEBIAN_FRONTEND=noninteractive)
    mapfile -t missing < <(list_missing_packages "${build_packages[@]}" "$@")
    ((${#missing[@]} > 0)) || return 0
    if ((EUID != 0)); then
        if ! has_command sudo; then
            # They may be installed some other way, as by conda or environment modules.
            echo "Cannot install without root or sudo, so trying without: ${missing[*]}" >&2
            return 0
        fi
        as_root=(sudo "${as_root[@]}")
    fi

    echo "Installing ${missing[*]}" >&2
    if has_command apt-get; then
        # One unreachable source fails the update, though the packages may come from another.
        quietly "${as_root[@]}" apt-get update || true
        quietly "${as_root[@]}" apt-get install -y --no-install-recommends "${missing[@]}"
    else
        quietly "${as_root[@]}" dnf install -y "${missing[@]}"
    fi
}

# build_release [TARGET...] builds those targets, or everything, into build/release.
build_release() {
    echo "Building in $project_root/build/release" >&2
    quietly cmake -S "$project_root" --preset release &&
        quietly cmake --build "$project_root/build/release" --parallel "$(nproc)" --target "${@:-all}"
}
