#!/bin/bash
# Trains on two nodes, and saves shortly before the time is up. Submit it from this folder, with rankrun and a Python
# that has torch on the PATH: sbatch train.sbatch [--steps N]. Submit it again to go on from the checkpoint.
#
#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1   # one rankrun for each node; it starts that node's ranks
#SBATCH --cpus-per-task=2
#SBATCH --time=1:00:00
#SBATCH --signal=USR1@120     # two minutes before the limit; rankrun passes it on to the ranks

# rankrun reads the node's rank, the number of nodes and the master's address from srun's variables.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    rankrun --ranks 2 --output tagged train.py --checkpoint checkpoint.pt "$@"
