"""Linear TD computations, which need no training loop."""
