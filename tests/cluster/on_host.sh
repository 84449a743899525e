#!/bin/bash
# on_host.sh HOST COMMAND...: runs a shell command on a test host. It stands in for ssh under mpirun.
host=$1
shift
exec ip netns exec "$host" nsenter --uts="/run/uts/$host" bash -c "$*"
