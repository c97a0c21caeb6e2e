"""Read score matrices as JSON on stdin, and print rliable.library's intervals as JSON."""

import json
import sys

import numpy as np
from rliable import library, metrics

AGGREGATES = (
    metrics.aggregate_iqm,
    metrics.aggregate_median,
    metrics.aggregate_mean,
    metrics.aggregate_optimality_gap,
)

inputs = {name: np.array(values) for name, values in json.load(sys.stdin).items()}
np.random.seed(0)  # noqa: NPY002 (rliable resamples with the global generator)
scores = {"": inputs["scores"]}
_, aggregate_intervals = library.get_interval_estimates(
    scores, lambda matrix: np.array([aggregate(matrix) for aggregate in AGGREGATES]), reps=3000
)
profile, profile_intervals = library.create_performance_profile(
    scores, inputs["thresholds"], reps=2000
)
_, improvement_interval = library.get_interval_estimates(
    {"": (inputs["x"], inputs["y"])}, metrics.probability_of_improvement, reps=600
)
results = {
    "aggregate_intervals": aggregate_intervals[""],
    "profile": profile[""],
    "profile_intervals": profile_intervals[""],
    "improvement_interval": improvement_interval[""].ravel(),
}
print(json.dumps({name: array.tolist() for name, array in results.items()}))
