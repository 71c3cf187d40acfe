"""The Python API, which `benchmark` exposes and the commands call."""
