"""Recorded episodes: reading them from disk, and converting them to a run's transitions."""
