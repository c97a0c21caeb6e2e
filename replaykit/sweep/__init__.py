"""Expanding studies into runs, training runs in packs, and storing and exporting results."""
