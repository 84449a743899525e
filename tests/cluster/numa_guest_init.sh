#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the guest that numa_guest.sh boots. Node 0 has CPUs 0-1, and node 1 has CPUs 2-3.
/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
cd /tmp || exit
failures=0

# check NAME COMMAND...: the command's sorted output is what stdin has.
check() {
    local name="$1"
    shift
    cat >expected
    "$@" </dev/null 2>&1 | sort >actual
    if diff expected actual; then
        echo "passed: $name"
    else
        echo "FAILED: $name"
        failures=$((failures + 1))
    fi
}

rank_placement model model.safetensors
cat >spread.ini <<END
[job]
ranks = 2
bind = numa
[model]
path = model.safetensors
clone = clone
readonly = readonly
shared = shared
END
cat spread.ini - >crossed.ini <<END
[rank 0-1]
cpus = 0
numa_node = 1
END

for method in spawn fork forkserver; do
    check "$method: cores" rankrun --start-method $method -n 3 --bind cores rank_placement <<END
rank 0: CPUs 0, node 0, threads 1
rank 1: CPUs 1, node 0, threads 1
rank 2: CPUs 2 3, node 1, threads 2
END
    check "$method: inside taskset" taskset -c 1-2 rankrun --start-method $method -n 2 --bind numa rank_placement <<END
rank 0: CPUs 1, node 0, threads 1
rank 1: CPUs 2, node 1, threads 1
END
    check "$method: own pages local, the rest spread" rankrun --start-method $method -c spread.ini rank_placement pages <<END
rank 0 clone: 100 0
rank 0 cow: 100 0
rank 0 readonly: 50 50
rank 0 shared: 50 50
rank 1 clone: 0 100
rank 1 cow: 0 100
rank 1 readonly: 50 50
rank 1 shared: 50 50
END
    check "$method: pages on the named node" taskset -c 0 rankrun --start-method $method -c crossed.ini \
        rank_placement pages <<END
rank 0 clone: 0 100
rank 0 cow: 0 100
rank 0 readonly: 0 100
rank 0 shared: 0 100
rank 1 clone: 0 100
rank 1 cow: 0 100
rank 1 readonly: 0 100
rank 1 shared: 0 100
END
done

[ $failures = 0 ] && echo "all passed, on Linux $(uname -r)"
poweroff -f
