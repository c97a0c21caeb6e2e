import copy
import pickle

import numpy as np
import pytest

from replaykit.core.checkpoint import load_state, save_state
from replaykit.core.rng import BatchedRNG


def test_samples_match_each_runs_numpy_generator():
    rng, references = BatchedRNG([3, 4, 5], "test"), BatchedRNG([3, 4, 5], "test").generators
    samples = rng.uniform(2, 3, active=np.array([True, False, True]))
    assert samples[0].tolist() == references[0].random((2, 3)).tolist()
    assert not samples[1].any()
    assert samples[2].tolist() == references[2].random((2, 3)).tolist()

    limits = np.array([[1], [7], [10**12]])
    for actual, reference, limit in zip(
        rng.sample_integers(limits, 50), references, limits, strict=True
    ):
        assert actual.tolist() == np.floor(reference.random(50) * limit).tolist()
    assert rng.generators[1].random() == references[1].random()


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copy_samples_from_independent_generators(clone):
    rng = BatchedRNG([0, 1], "test")
    rng.uniform(1)
    reference = clone(rng)
    assert reference.uniform(4).tolist() == rng.uniform(4).tolist()


def test_used_rng_continues_from_loaded_state(tmp_path):
    saved, loaded = BatchedRNG([0, 1], "test"), BatchedRNG([8, 9], "test")
    saved.uniform(3), loaded.uniform(5)
    save_state(saved, tmp_path / "state.npz")
    load_state(loaded, tmp_path / "state.npz")
    assert loaded.uniform(4).tolist() == saved.uniform(4).tolist()
