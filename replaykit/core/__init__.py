"""Settings, checkpoints, random numbers, jobs, file I/O and the registry."""
