#!/bin/sh
#SBATCH --job-name=crownscape
#SBATCH --requeue
#SBATCH --open-mode=append
# One task of the array that `submit` starts. A requeued task resumes its shard.
part="$PARTS/part-$SLURM_ARRAY_TASK_ID"
for _ in 1 2 3; do
    [ ! -e "$part" ] || exit 0
    "$CROWNSCAPE" "$@" --shard "$SLURM_ARRAY_TASK_ID/$SHARDS" -o "$part" --threads "$SLURM_CPUS_PER_TASK"
    status=$?
    # Bad input would fail again, so retry only if a signal killed the worker.
    [ $status -gt 128 ] || exit $status
    echo "The worker was killed by signal $((status - 128))."
done
exit $status
