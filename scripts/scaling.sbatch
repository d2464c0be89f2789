#!/bin/bash
# Strong and weak scaling on 4 nodes of 4 GPUs. Submit it from psbd's folder: sbatch scripts/scaling.sbatch
#SBATCH --job-name=psbd-scaling
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=2
#SBATCH --exclusive
#SBATCH --time=00:30:00
set -euo pipefail

# Load the cluster's MPI here, and activate an environment made with: pip install ".[cuda12,plot]"

# Pack fills one node before the next. Every task sees all its node's GPUs, which NCCL needs for NVLink.
# For an MPICH take --mpi=pmi2, and on a Cray leave --mpi out.
launcher="srun --mpi=pmix --cpus-per-task=2 --distribution=block,Pack --kill-on-bad-exit"
python scripts/scaling.py strong poisson3d:512 --ranks 2 4 8 16 --launcher "$launcher" --output "strong-$SLURM_JOB_ID"
python scripts/scaling.py weak poisson3d:256 --ranks 1 2 4 8 16 --launcher "$launcher" --output "weak-$SLURM_JOB_ID"
