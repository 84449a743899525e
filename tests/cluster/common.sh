# shellcheck shell=bash
# What the opt-in tests in this folder share: the build to test, Debian's packages, and the verdicts.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
source_dir=$(realpath "$here/../..")
build_dir=$(realpath -m "${BUILD_DIR:-$source_dir/build/dev}")
unpacked=$build_dir/cluster/packages

die() {
    echo "$0: $*" >&2
    exit 1
}

require_programs() {
    for name in "$@"; do
        [[ -x $build_dir/bin/$name ]] || die "$build_dir/bin/$name is missing; build the tests, or set BUILD_DIR"
    done
}

# For packages that bring no service.
install_packages() {
    local missing=()
    for name in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]} > 0)) || return 0
    echo "installing ${missing[*]}"
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# For packages whose installation would add a service, a user or a kernel to this machine.
unpack_packages() {
    mkdir -p "$unpacked"
    for name in "$@"; do
        [[ -e $unpacked/$name.done ]] && continue
        echo "unpacking $name into $unpacked"
        (cd "$unpacked" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$name")
        dpkg-deb --extract "$unpacked/$name"_*.deb "$unpacked"
        rm "$unpacked/$name"_*.deb
        touch "$unpacked/$name.done"
    done
}

# run_checks LOG_DIR NAME...: runs each function check_NAME, which fails at its first failing command.
run_checks() {
    local logs=$1 failures=0 status
    shift
    for name in "$@"; do
        set +e
        (
            set -ex
            "check_$name"
        ) >"$logs/$name.log" 2>&1
        status=$?
        set -e
        if ((status == 0)); then
            echo "passed: $name"
        else
            echo "FAILED: $name; the end of $logs/$name.log:"
            tail -n 30 "$logs/$name.log"
            failures=$((failures + 1))
        fi
    done
    ((failures == 0))
}
