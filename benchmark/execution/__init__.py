"""Where runs are done: here, on several GPUs or on SLURM."""
