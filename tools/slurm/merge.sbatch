#!/bin/sh
#SBATCH --job-name=crownscape-merge
#SBATCH --kill-on-invalid-dep=yes
# The last job that `submit` starts. It removes the shards, and leaves the logs.
set -eu
"$CROWNSCAPE" merge "$PARTS"/part-*/ -o "$1" --threads "$SLURM_CPUS_PER_TASK"
rm -r "$PARTS"/part-*/ "$PARTS/command"
