#!/bin/bash
# Runs jobs across two test hosts under real Slurm, Open MPI, MPICH and torchrun. Opt-in; needs root and Debian.
#
#   [BUILD_DIR=build/dev] [PYTHON=a python with torch] tests/cluster/two_hosts.sh [CHECK...]
#
# It installs the libraries and MPI launchers named in prepare(); Slurm and munge are only unpacked into the build
# folder. The hosts, their network and every daemon live in namespaces that end with this script, however it ends.
set -euo pipefail
# shellcheck source=tests/cluster/common.sh
source "$(dirname "$0")/common.sh"

all_checks=(flags c10d srun manual srun_c10d srun_pty openmpi mpich trainer_openmpi trainer_mpich failed_node elastic
    srun_restarts outer_torchrun sbatch keep_elastic keep_preempted)
work=$build_dir/cluster/two_hosts
on_host=$here/on_host.sh
limit=(timeout --kill-after 10 600)

prepare() {
    ((EUID == 0)) || die "making network namespaces needs root"
    require_programs rankrun bytelm
    "${PYTHON:-python3}" -c 'import torch' || die "set PYTHON to an interpreter that has torch"
    install_packages iproute2 openmpi-bin mpich libhwloc15 liblz4-1 libnuma1 libpam0g libreadline8 libgcrypt20
    unpack_packages slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2
    rm -rf "$work"
    mkdir -p "$work"
}

# This namespace is the host "head", joined by a bridge to node1 and node2.
make_hosts() {
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    mkdir /run/uts /run/munge /run/tmp
    printf '%s\n' '127.0.0.1 localhost' '10.77.0.100 head' '10.77.0.1 node1' '10.77.0.2 node2' >/run/hosts
    mount --bind /run/hosts /etc/hosts
    hostname head
    ip link set lo up
    ip link add name switch type bridge
    ip address add 10.77.0.100/24 dev switch
    ip link set switch up
    for n in 1 2; do
        ip netns add "node$n"
        ip link add "port$n" master switch up type veth peer name eth0 netns "node$n"
        ip -n "node$n" address add "10.77.0.$n/24" dev eth0
        ip -n "node$n" link set eth0 up
        ip -n "node$n" link set lo up
        touch "/run/uts/node$n"
        unshare --uts="/run/uts/node$n" hostname "node$n"
    done
}

# Slurm tells of nothing as it happens, so it has to be asked again.
wait_until() {
    local deadline=$((SECONDS + 300))
    until "$@"; do
        ((SECONDS < deadline)) || die "timed out waiting for: $*"
        sleep 1
    done
}

both_nodes_idle() {
    [[ $(sinfo --noheader --states=idle --responding --format=%D) == 2 ]]
}

start_slurm() {
    local libraries
    libraries=$(dirname "$unpacked"/usr/lib/*/slurm-wlm)
    export LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm SLURM_CONF=$work/slurm.conf
    PATH=$unpacked/usr/bin:$unpacked/usr/sbin:$PATH
    sed "s|@WORK@|$work|; s|@PLUGINS@|$libraries/slurm-wlm|" "$here/slurm.conf" >"$SLURM_CONF"
    echo CgroupPlugin=cgroup/v1 >cgroup.conf # nothing uses it, but slurmd would look for a cgroup mount to choose one
    mkdir state spool-node1 spool-node2
    mungekey --create --keyfile /run/munge/key
    munged --force --key-file /run/munge/key --log-file "$work/munged.log" --pid-file /run/munge/pid \
        --seed-file /run/munge/seed
    slurmctld-wlm
    for host in node1 node2; do
        "$on_host" "$host" "slurmd-wlm -N $host -d ${unpacked@Q}/usr/sbin/slurmstepd-wlm"
    done
    wait_until both_nodes_idle
}

# on_both COMMAND...: runs it on both hosts at once, with NODE replaced by 0 and 1.
on_both() {
    local command="${*@Q}" first
    "${limit[@]}" "$on_host" node1 "${command//NODE/0}" &
    first=$!
    "${limit[@]}" "$on_host" node2 "${command//NODE/1}"
    wait "$first"
}

# The test hosts share /dev/shm, so both MPIs are told to use the network.
openmpi() {
    "${limit[@]}" mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent "$on_host" --mca plm_rsh_no_tree_spawn 1 \
        --mca btl tcp,self --host node1,node2 -n 2 --bind-to none "$@"
}

mpich() {
    UCX_TLS=tcp,self "${limit[@]}" mpirun.mpich -launcher rsh -launcher-exec "$on_host" -hosts node1,node2 -n 2 "$@"
}

# Checks that the output in FILE is that of 2 x 2 ranks with the result of one node of 4.
assert_same_as_one_node() {
    [[ -e one_node.out ]] || "${limit[@]}" rankrun -n 4 "$here/ddp_job.py" >one_node.out
    sed -E 's/^(rank [01] of 4 on) head/\1 node1/; s/ on head/ on node2/' one_node.out | sort >expected.out
    [[ $(wc -l <expected.out) == 4 ]]
    grep '^rank ' "$1" | sort | diff expected.out -
}

check_flags() {
    on_both rankrun -n 2 --nnodes 2 --node-rank NODE --master-addr node1 "$here/ddp_job.py" | cat >flags.out
    assert_same_as_one_node flags.out
}

check_srun() {
    "${limit[@]}" srun --nodes 2 --ntasks-per-node 1 rankrun -n 2 "$here/ddp_job.py" >srun.out
    assert_same_as_one_node srun.out
}

check_manual() {
    cp "$here/ddp_job.py" train.py
    "${limit[@]}" bash -c "$(grep '^srun ' "$source_dir/docs/clusters.md")" >manual.out
    [[ $(grep -cE '^rank ([0-3] of 8 on node1|[4-7] of 8 on node2):' manual.out) == 8 ]]
}

c10d=(--rdzv-backend c10d --rdzv-endpoint node1:29400 --rdzv-id job)

check_c10d() {
    on_both rankrun --nproc-per-node 2 --nnodes 2 "${c10d[@]}" "$here/ddp_job.py" | cat >c10d.out
    assert_same_as_one_node c10d.out
}

check_srun_c10d() {
    "${limit[@]}" srun --nodes 2 rankrun -n 2 --nnodes 2 --node-rank 0 "${c10d[@]}" "$here/ddp_job.py" >srun_c10d.out
    assert_same_as_one_node srun_c10d.out
}

# script(1) lends srun a terminal. The job's name is not the shell's, so that only job control tells the two apart.
check_srun_pty() {
    local show="rankrun printenv WORLD_SIZE"
    printf '%s\n' "$show >typed.out; srun --overlap --nodes 2 $show >stepped.out </dev/null; exit" |
        "${limit[@]}" script --quiet --return --command 'srun --nodes 2 --job-name debug --pty bash --norc' /dev/null
    [[ $(<typed.out) == 1 && $(<stepped.out) == $'2\n2' ]]
}

check_openmpi() {
    openmpi rankrun -n 2 --master-addr node1 "$here/ddp_job.py" >openmpi.out
    assert_same_as_one_node openmpi.out
}

check_mpich() {
    mpich rankrun -n 2 --master-addr node1 "$here/ddp_job.py" >mpich.out
    assert_same_as_one_node mpich.out
}

# Sums are grouped by node, so the weights need only agree with one node's to rounding.
assert_trainer_matches_under() {
    local train=(--model start.safetensors bytelm train "$here/two_hosts.sh" --steps 50 --save)
    [[ -e start.safetensors ]] || bytelm init start.safetensors
    "${limit[@]}" rankrun -n 4 "${train[@]}" one_node.safetensors
    "$1" rankrun -n 2 --master-addr node1 "${train[@]}" "$1.safetensors"
    bytelm compare one_node.safetensors "$1.safetensors" | tee difference.out
    awk '{ difference = $NF } END { exit !(NR == 1 && difference + 0 == difference && difference < 1e-4) }' difference.out
}

check_trainer_openmpi() {
    assert_trainer_matches_under openmpi
}

check_trainer_mpich() {
    assert_trainer_matches_under mpich
}

# Rank 3 fails and the others would wait for ever: only the engine can end node1.
check_failed_node() {
    # shellcheck disable=SC2016 # the rank's shell expands it
    local job=(rankrun -n 2 --master-addr node1 sh -c '[ "$RANK" = 3 ] && exit 7; exec sleep infinity') status=0
    openmpi "${job[@]}" || status=$?
    ((status == 7))
    "${limit[@]}" srun --nodes 2 --kill-on-bad-exit "${job[@]}" 2>&1 | tee failed_node.out && status=0 || status=$?
    ((status != 0 && status != 124))
    grep 'node2: task 1: Exited with exit code 7' failed_node.out
}

assert_recovered() {
    grep -x crashing "$1"
    assert_same_as_one_node "$1"
}

elastic=(--nnodes 2:3 --max-restarts 3 "${c10d[@]}" --rdzv-conf last_call_timeout=1)

check_elastic() {
    on_both rankrun "${elastic[@]}" -n 2 "$here/ddp_job.py" --crash | cat >elastic.out
    assert_recovered elastic.out
}

check_srun_restarts() {
    "${limit[@]}" srun --nodes 2 rankrun -n 2 --max-restarts 3 "$here/ddp_job.py" --crash >srun_restarts.out
    assert_recovered srun_restarts.out
}

# Without the variable, torchrun hands each attempt the last one's store, where Gloo finds dead ranks' addresses.
check_outer_torchrun() {
    export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
    on_both "$PYTHON_EXEC" -m torch.distributed.run "${elastic[@]}" --nproc-per-node 1 \
        --no-python rankrun -n 2 "$here/ddp_job.py" --crash | cat >outer_torchrun.out
    assert_recovered outer_torchrun.out
}

job_has_ended() {
    [[ -z $(squeue --noheader --jobs "$1") ]]
}

# Once the example trains, its limit is cut so that Slurm's own warning is due.
check_sbatch() {
    local job submitted=$SECONDS
    cp "$source_dir"/examples/slurm/train.* .
    job=$(sbatch --parsable train.sbatch --steps 1000000000)
    wait_until grep -qs 'step 0: loss' "slurm-$job.out"
    scontrol update "JobId=$job" "TimeLimit=$(((SECONDS - submitted) / 60 + 2))"
    wait_until job_has_ended "$job"
    grep 'saved step' "slurm-$job.out"
    scontrol show job "$job" | grep JobState=COMPLETED
    test -s checkpoint.pt
}

resilient=$source_dir/examples/python/resilient.py

# assert_undisturbed_weights FILE STEPS: both nodes' ranks ended as those of one node do, with no crash and no stop.
assert_undisturbed_weights() {
    diff <("${limit[@]}" rankrun -n 2 "$resilient" --steps "$2" | grep 'ends with' | sort) <(grep 'ends with' "$1" | sort)
}

check_keep_elastic() {
    on_both rankrun "${elastic[@]}" --keep-dir elastic_state "$resilient" --crash-at 40 | cat >keep_elastic.out
    [[ $(grep -c 'starts at step 40$' keep_elastic.out) == 2 ]]
    assert_undisturbed_weights keep_elastic.out 100
}

# Slurm cancels the job, in which nothing handles SIGTERM and no step has been due for the disk.
check_keep_preempted() {
    local job=(srun --nodes 2 --job-name preempted rankrun --keep-dir state --keep-every 1000000000 "$resilient") newest
    "${limit[@]}" "${job[@]}" --steps 1000000000 >preempted.out &
    wait_until grep -qs 'rank 1 starts' preempted.out
    sleep 2
    scancel --name preempted
    wait $! && false
    ls -d state/*/*
    newest=$(find state -name 'step-*' | sort | tail -1)
    newest=$((10#${newest##*-}))
    "${limit[@]}" "${job[@]}" --steps $((newest + 20)) >resumed.out
    [[ $(grep -cE "starts at step ($newest|$((newest + 1)))$" resumed.out) == 2 ]]
    assert_undisturbed_weights resumed.out $((newest + 20))
}

if [[ ${1:-} != --inside ]]; then
    prepare
    # This shell's death kills unshare, that kills the namespace's first process, and the kernel kills the rest.
    env --default-signal setpriv --pdeathsig KILL \
        unshare --pid --fork --kill-child --mount-proc --net --uts --ipc "$0" --inside "$@" &
    wait $!
    exit
fi
shift
(($$ == 1)) || die "--inside is for this script's own use"
(($# > 0)) || set -- "${all_checks[@]}"
PYTHON_EXEC=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
export PYTHON_EXEC PATH=$build_dir/bin:$PATH TMPDIR=/run/tmp
cd "$work"
make_hosts
start_slurm
run_checks "$work" "$@"
