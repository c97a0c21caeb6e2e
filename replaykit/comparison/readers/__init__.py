"""Readers that turn log files, DataFrames and mappings into runs."""
