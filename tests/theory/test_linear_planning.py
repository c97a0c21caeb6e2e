import numpy as np
import pytest

from replaykit.theory.linear_planning import (
    LinearTransitions,
    RandomEpisodes,
    TwoStatePlanning,
    compute_critical_d,
    compute_divergence_probability,
    compute_two_state_key,
)
from replaykit.theory.linear_td import compute_key_matrix


@pytest.mark.parametrize("gamma", [0, 0.9, 0.99, 1])
def test_complete_episodes_are_stable_for_any_features(gamma):
    for seed in range(30):
        settings = RandomEpisodes(features=1 + seed % 6, episodes=1 + seed % 4, gamma=gamma)
        assert settings.generate_buffer(seed).compute_stability_margin(gamma) > -1e-10


def test_single_non_terminal_transition_is_unstable():
    buffer = LinearTransitions(np.array([[1.0]]), np.zeros(1), np.array([[2.0]]))
    assert buffer.compute_moments(0.99)[0].item() == pytest.approx(-0.98)
    assert buffer.compute_stability_margin(0.99) == pytest.approx(-0.99)
    assert RandomEpisodes(whole=False).compute(0).scores["least_eigenvalue"] < 0


def test_least_squares_model_and_converged_replay_equal_lstd():
    buffer = RandomEpisodes().generate_buffer(0)
    lstd = buffer.solve_lstd(0.99)
    for solution in (buffer.solve_model(0.99), buffer.replay_to_convergence(0.99)):
        np.testing.assert_allclose(solution, lstd, rtol=0, atol=1e-10)
    assert np.abs(buffer.replay_to_convergence(0.99, doublings=3) - lstd).max() > 1e-3


def test_lstd_gives_the_true_values_of_a_tabular_episode():
    # Two states with a feature each, and rewards 1 then 2: the values are 1 + 0.5 · 2, and 2.
    buffer = LinearTransitions(np.eye(2), np.array([1.0, 2.0]), np.array([[0.0, 1.0], [0.0, 0.0]]))
    assert buffer.solve_lstd(0.5).tolist() == pytest.approx([2, 2])


def test_model_diverges_where_replay_converges():
    model, replay = (
        TwoStatePlanning(model_share=p).compute(0).tables["values"] for p in (0.5, None)
    )
    assert model["a"][0] == pytest.approx(-0.182)
    assert model["w"][:3] == pytest.approx([1, 1.00182, 1.00182**2])
    assert replay["w"][-1] < 0.2


def test_count_model_without_a_prior_has_the_key_matrix_of_replay():
    rng = np.random.default_rng(0)
    features, (states, next_states) = rng.normal(size=(3, 2)), rng.integers(3, size=(2, 40))
    counts = np.eye(3)[states].T @ np.eye(3)[next_states]
    model = compute_key_matrix(
        features, counts / counts.sum(1, keepdims=True), counts.sum(1) / 40, 0.99
    )
    replay = LinearTransitions(
        features[states], np.zeros(40), features[next_states]
    ).compute_moments(0.99)[0]
    np.testing.assert_allclose(model, replay)


def test_two_state_critical_d_matches_known_values():
    assert compute_two_state_key(0.5, 0.5, 0.99) == pytest.approx(0.2725)
    assert min(compute_two_state_key(p, p, 0.99) for p in np.linspace(0, 1, 101)) > 0
    actual = [compute_critical_d(p, 0.99) for p in (0, 0.25, 0.5, 0.75)]
    assert actual == pytest.approx([0.039216, 0.422091, 0.679868, 0.865248], abs=1e-6)


def test_divergence_probability_matches_known_values():
    actual = [compute_divergence_probability(n, 0.5, 0.99) for n in (1, 2, 3, 5, 10, 20, 50, 100)]
    expected = [0.5, 0.25, 0.125, 0.1875, 0.171875, 0.057659, 0.007673, 0.000204]
    assert actual == pytest.approx(expected, abs=1e-6)
