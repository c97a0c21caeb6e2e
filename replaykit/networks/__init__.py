"""Networks whose parameters carry a leading axis of runs, so one product serves a pack."""
