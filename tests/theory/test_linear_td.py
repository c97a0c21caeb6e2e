from itertools import islice

import numpy as np
import pytest

from replaykit.theory.linear_td import Baird, TwoState, compute_key_matrix


def compute_values(example):
    return {name: np.array(column) for name, column in example.compute(0).tables["values"].items()}


def compute_min_eigenvalue(example, weighting=None):
    features, transitions, default_weighting = example.create_chain()
    weighting = default_weighting if weighting is None else np.array(weighting)
    a = compute_key_matrix(
        features.reshape(len(default_weighting), -1), transitions, weighting, example.gamma
    )
    return np.linalg.eigvals(a).real.min()


def test_two_state_weight_grows_by_a_constant_factor():
    w = compute_values(TwoState())["w"]
    assert w[1] == pytest.approx(1.0047, abs=1e-12)
    assert w[1000] == pytest.approx(108.743238, abs=1e-6)


def test_target_network_slows_divergence():
    w = compute_values(TwoState(target_period=100))["w"]
    assert (w[100], w[1000]) == pytest.approx((1.173051, 4.933646), abs=1e-6)


def test_learned_offset_converges_after_initial_growth():
    actual = compute_values(TwoState(learn_offset=True, updates=12_000))
    assert (actual["v2"].argmax(), actual["v2"].max()) == (243, pytest.approx(2323.31, abs=0.005))
    assert np.flatnonzero(actual["max_abs_value"] >= 0.01)[-1] + 1 == 5184
    assert actual["u"][-1] == pytest.approx(48, abs=1e-3)


@pytest.mark.parametrize(
    ("example", "weighting", "threshold"),
    [
        (TwoState(), [1, 0], 1 / 2),
        (TwoState(), None, 5 / 6),
        (TwoState(termination=0.1), None, 5 / 5.6),
        (Baird(), None, 15 / 17),
    ],
)
def test_divergence_begins_at_the_threshold_discount(example, weighting, threshold):
    assert compute_min_eigenvalue(example.replace(gamma=threshold - 1e-4), weighting) > -1e-12
    assert compute_min_eigenvalue(example.replace(gamma=threshold + 1e-4), weighting) < -1e-6


def test_divergence_begins_at_the_threshold_weighting():
    assert compute_min_eigenvalue(TwoState(), [2 / 51, 49 / 51]) == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(("weighting", "max_n_step"), [([1, 0], 68), (None, 18)])
def test_divergence_ends_beyond_the_threshold_return_length(weighting, max_n_step):
    assert compute_min_eigenvalue(TwoState(gamma=0.99**max_n_step), weighting) < 0
    assert compute_min_eigenvalue(TwoState(gamma=0.99 ** (max_n_step + 1)), weighting) > 0


@pytest.mark.parametrize("termination", [0, 0.01, 0.5, 1])
def test_on_policy_updates_never_diverge(termination):
    assert compute_min_eigenvalue(TwoState(on_policy=True, termination=termination)) > 0


def test_baird_eigenvalues_and_weights_match_known_values():
    def compute_eigenvalues(example):
        return np.sort(np.linalg.eigvals(compute_key_matrix(*example.create_chain(), 0.99)).real)

    assert compute_eigenvalues(Baird()) == pytest.approx(
        [-0.239250, -0.022178, 0, *[4 / 7] * 5], abs=1e-6
    )
    assert compute_eigenvalues(Baird(on_policy=True)) == pytest.approx([0] * 7 + [0.05], abs=1e-7)
    final_row = next(islice(Baird().iter_updates(), 1000, None))
    weights = [final_row[f"w{i}"] for i in range(1, 9)]
    assert weights == pytest.approx([114.434] * 6 + [6.850, 335.001], abs=5e-4)
