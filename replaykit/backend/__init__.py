"""Eager, tape and CUDA-graph execution, and matrix products. Holds every private torch call."""
