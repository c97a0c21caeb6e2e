"""Each method against values worked from its formula, in a ReplayBuffer."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.special import expit

from replaykit.errors import UsageError
from replaykit.methods import method_named
from replaykit.methods.on_policiness import LFIW, RAER
from replaykit.methods.re_attention import compute_re_attention
from replaykit.methods.recency import Attentive, Combined, EmphasisingRecent
from replaykit.methods.staged import Staged, compute_similarity
from replaykit.methods.target_accuracy import DisCor, Temporal
from replaykit.methods.td_error import Rank
from replaykit.replay import Field, LossWeight, ReplayBuffer, ReplayMethod


def create_buffer(method, capacity=100, total_steps=10_000):
    method = method_named(method) if isinstance(method, str) else method
    return ReplayBuffer(capacity, Field((2,)), Field((1,)), method=method, total_steps=total_steps)


def create_weighted_buffer(*weights, **options):
    return create_buffer(ReplayMethod(weights=weights), **options)


def add_episode(buffer, length, episode_return=0.0, state=(0.0, 0.0), is_finished=True):
    """An episode that stays in one state, and returns `episode_return`."""
    for t in range(length):
        buffer.add(
            state,
            [0.0],
            episode_return * (t == 0),
            state,
            truncated=is_finished and t == length - 1,
        )
    return buffer


def gather_batch(buffer, slots):
    """In a buffer that has not yet filled, an item's slot is also its id."""
    pack, slots = buffer.pack, np.array([slots])
    return pack.windows.gather(pack.store, pack.run_indices, slots).with_fields(
        slots=slots, ids=slots
    )[0]


def get_priorities(buffer):
    return buffer.pack.samplers[0].component.trees.nodes[0, : len(buffer)]


def get_weight(buffer):
    return buffer.pack.weights[0].component


def set_constant_output(network, values):
    """Make each stacked network give one value whatever its input."""
    *_, weight, bias = network.parameters()
    weight.data.zero_()
    bias.data[:, 0, 0] = torch.tensor(values)


def test_re_attention_matches_worked_example():
    scores = compute_re_attention([1, 3, 2, 5, 4, 4, 0, -1], memory=2)
    assert scores.tolist() == [0, 1, 0.5, 1, 0.75, 0.25, 0, 0]


@pytest.mark.parametrize(("slope", "expected"), [(1, 1), (0, 0), (-1, 0)])
@pytest.mark.parametrize("episodes", [2, 7, 30])
def test_re_attention_is_one_only_for_rising_returns(slope, expected, episodes):
    assert (compute_re_attention(slope * np.arange(episodes), memory=5)[1:] == expected).all()


@pytest.mark.parametrize("diagnostics_interval", [1, 3, 8])
def test_raer_labels_steps_with_their_episode_score(diagnostics_interval):
    buffer = create_weighted_buffer(RAER(memory=2, threshold=0.3))
    for episode, episode_return in enumerate([1, 3, 2, 5, 4, 4, 0, -1], 1):
        add_episode(buffer, 2, episode_return)
        if episode % diagnostics_interval == 0:
            buffer.diagnostics()
    labels = get_weight(buffer).compute_labels(buffer.pack.weights[0].view, np.arange(16)[None])
    assert labels[0].tolist() == np.repeat([0, 1, 0.5, 1, 0.75, 0, 0, 0], 2).tolist()


def train_and_predict(buffer, states):
    for _ in range(250):
        buffer.loss_weights(buffer.sample(256))
    inputs = torch.tensor([[[*state, 0.0] for state in states]])
    return get_weight(buffer).network(inputs).sigmoid().flatten().tolist()


OLD, NEW, NEWEST = (1.0, 0.0), (0.0, 1.0), (-1.0, -1.0)


def test_lfiw_learns_the_density_ratio():
    buffer = create_weighted_buffer(LFIW(recent=25, hidden=(16,), learning_rate=0.02))
    add_episode(add_episode(buffer, 75, state=OLD), 25, state=NEW, is_finished=False)
    # σ(z) = p_recent / (p_recent + p_replay) = 1 / 1.25 for the new state.
    assert train_and_predict(buffer, [OLD, NEW]) == pytest.approx([0, 0.8], abs=0.03)


def test_raer_learns_labeled_ratio_from_finished_episodes_only():
    buffer = create_weighted_buffer(
        RAER(memory=2, episode_steps=10, hidden=(16,), learning_rate=0.02)
    )
    add_episode(add_episode(buffer, 30, 1, OLD), 30, 3, OLD)
    add_episode(add_episode(buffer, 20, 2, NEW), 20, 9, NEWEST, is_finished=False)
    # The third episode has RA = 0.5, so σ(z) = 0.5 · 1 / (1 + 0.2).
    expected = [0, 0.5 / 1.2, 0]
    assert train_and_predict(buffer, [OLD, NEW, NEWEST]) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(("form", "activation"), [("sigmoid", expit), ("ratio", np.exp)])
def test_temperature_divides_the_logit(form, activation):
    buffer = create_weighted_buffer(LFIW(form=form, hidden=(), learning_rate=1e-12))
    add_episode(add_episode(buffer, 1, state=OLD), 1, state=NEW)
    weight, bias = get_weight(buffer).network.parameters()
    weight.data[0, :, 0], bias.data[:] = torch.tensor([-5.0, 0, 0]), 0
    expected = activation(np.array([-5, 0]) / 7.5)
    assert buffer.loss_weights(gather_batch(buffer, [0, 1])) == pytest.approx(
        expected / expected.mean()
    )


def test_raer_is_inactive_until_an_episode_ends():
    buffer = add_episode(create_weighted_buffer(RAER()), 5, is_finished=False)
    initial_parameters = [
        parameter.clone() for parameter in get_weight(buffer).network.parameters()
    ]
    assert buffer.loss_weights(buffer.sample(8)).tolist() == [1] * 8
    assert all(
        map(torch.equal, initial_parameters, get_weight(buffer).network.parameters(), strict=False)
    )


def test_discor_weights_each_critic_by_its_target_error():
    buffer = create_weighted_buffer(DisCor(hidden=(4,), critics=2))
    buffer.add(OLD, [0.0], 0, NEW)
    buffer.add(NEW, [0.0], 0, OLD, terminated=True)
    discor = get_weight(buffer)
    set_constant_output(discor.target.network, [10.0, 20.0])
    set_constant_output(discor.network, [2.0, 4.0])
    errors = [[-1.0, 2.0], [3.0, -4.0]]
    weights = buffer.loss_weights(
        gather_batch(buffer, [0, 1]), critic_errors=errors, next_action=[[0.0], [0.0]]
    )
    # Logits are −0.99 · Δ′ / 10, and 0 after termination.
    assert weights == pytest.approx(2 * expit([[-0.99, -1.98], [0.99, 1.98]]), rel=1e-5)
    assert discor.temperature.ravel() == pytest.approx([9.95 + 0.01, 9.95 + 0.02])
    # Targets are (1 + 9.9, 3) and (2 + 19.8, 4). Adam's first moment is a tenth of the gradient.
    gradients = [2 * (2 - 13.9 / 2), 2 * (4 - 25.8 / 2)]
    assert (10 * discor.optimizer.exp_avg[-1]).flatten().tolist() == pytest.approx(gradients)


@pytest.mark.parametrize(
    ("form", "initial", "final"),
    [
        ("exponential", np.exp(0.996 ** np.array([10, 6, 0, 2])), None),
        ("linear", [0.6, 0.9, 1.5, 1.5], None),
        ("adaptive", [0.4, 0.9, 1.6, 1.6], [0.8, 0.9, 1.2, 1.2]),
    ],
)
def test_temporal_weights_follow_steps_to_episode_end(form, initial, final):
    buffer = create_weighted_buffer(Temporal(form=form, narrowing_updates=1))
    add_episode(add_episode(buffer, 11), 3, is_finished=False)
    batch = gather_batch(buffer, [0, 4, 10, 11])  # h = 10, 6, 0 and, in the unfinished episode, 2.
    for expected in (initial, final or initial):
        assert buffer.loss_weights(batch) == pytest.approx(expected / np.mean(expected))


@pytest.mark.parametrize("name", ["raer-dagger", "remert", "remern"])
def test_composed_weights_are_multiplied(name):
    def compute_weights(*components):
        buffer = add_episode(
            add_episode(create_weighted_buffer(*components), 20, 1, OLD), 20, 2, NEW
        )
        reported = {"critic_errors": np.ones((16, 1)), "next_action": np.zeros((16, 1))}
        return buffer.loss_weights(buffer.sample(16), **reported).ravel()

    first, second = method_named(name).weights
    assert compute_weights(first).std() * compute_weights(second).std() > 0
    assert compute_weights(first, second) == pytest.approx(
        compute_weights(first) * compute_weights(second)
    )


def test_rank_priorities_at_and_between_sorts():
    buffer = add_episode(create_buffer(ReplayMethod(sampler=Rank(sort_every=2))), 4)
    buffer.update(gather_batch(buffer, [0, 1, 2, 3]), td_error=[2, -9, 5, 1])
    assert get_priorities(buffer) == pytest.approx(np.array([3.0, 1, 2, 4]) ** -0.7)
    buffer.update(gather_batch(buffer, [3]), td_error=[7])
    add_episode(buffer, 1)
    assert get_priorities(buffer) == pytest.approx(np.array([3.0, 1, 2, 2, 1]) ** -0.7)
    buffer.update(gather_batch(buffer, [4]), td_error=[0])
    assert get_priorities(buffer) == pytest.approx(np.array([4.0, 1, 3, 2, 5]) ** -0.7)


def test_sort_interval_grows_with_replay_size():
    buffer = add_episode(create_buffer(ReplayMethod(sampler=Rank(sort_every=1)), capacity=300), 300)
    buffer.update(gather_batch(buffer, range(300)), td_error=np.arange(300, 0, -1))
    ranks = []
    for _ in range(3):  # Item 1 is the largest once a sort sees that item 0 has fallen.
        buffer.update(gather_batch(buffer, [0]), td_error=[0])
        ranks.append(get_priorities(buffer)[1] ** (-1 / 0.7))
    assert ranks == pytest.approx([2, 2, 1])


def test_per_priorities_and_importance_weights_match_formula():
    buffer = add_episode(create_buffer("per", total_steps=4), 2)
    buffer.update(gather_batch(buffer, [0, 1]), td_error=[1, -32])
    assert get_priorities(buffer) == pytest.approx([1, 8], rel=1e-5)
    batch = buffer.sample(200)  # Half-way through, β = 0.7.
    assert buffer.loss_weights(batch) == pytest.approx(np.where(batch.slots, 8**-0.7, 1), rel=1e-5)


ERRORS = np.array([[0.5, -0.25], [-32.0, 2.0]])


def test_lap_clips_priorities_and_has_huber_gradient():
    buffer = add_episode(create_buffer("lap"), 2)
    batch = gather_batch(buffer, [0, 1])
    buffer.update(batch, td_error=[0.5, -32])
    assert get_priorities(buffer) == pytest.approx([1, 4])
    gradient = buffer.loss_weights(batch, critic_errors=ERRORS) * ERRORS
    assert gradient.tolist() == [[0.5, -0.25], [-1, 1]]


def test_pal_weights_give_the_gradient_of_its_loss():
    buffer = add_episode(create_buffer("pal"), 2)
    error = torch.tensor(ERRORS, requires_grad=True)
    loss = torch.where(error.abs() < 1, error**2 / 2, error.abs() ** 1.4 / 1.4)
    (loss.sum() / 2.5).backward()  # LAP's priorities are 1 and 4.
    weights = buffer.loss_weights(gather_batch(buffer, [0, 1]), critic_errors=ERRORS)
    assert weights * ERRORS == pytest.approx(error.grad.numpy())


def test_laber_resamples_a_quarter_per_critic_without_bias():
    buffer = add_episode(create_buffer("laber"), 10)
    batch = buffer.sample(1_000)
    errors = np.tile([[1.0, -3.0], [3.0, 1.0]], (2_000, 1))
    # One sample counts mean|δ| / |δ| in a mean over 1,000, so four times that in one over 4,000.
    sample_counts = buffer.loss_weights(batch, critic_errors=errors) / (4 * 2 / abs(errors))
    assert sample_counts == pytest.approx(sample_counts.round(), abs=1e-5)
    assert sample_counts.sum(axis=0) == pytest.approx([1_000, 1_000])
    assert sample_counts[::2].sum(axis=0) == pytest.approx([250, 750], abs=50)


def test_relo_priority_is_the_reducible_loss():
    buffer = add_episode(create_buffer("relo"), 2)
    online, target = [[3, 1], [1, 1]], [[0, -(2**0.5)], [2, 0]]
    buffer.update(gather_batch(buffer, [0, 1]), critic_errors=online, target_errors=target)
    assert get_priorities(buffer) == pytest.approx(np.sqrt([(9 - 1) / 2 + 1e-5, 1e-5]))


def test_cer_includes_the_newest_item_in_every_batch():
    buffer = add_episode(create_buffer("cer", capacity=10), 23)
    ids = np.array([buffer.sample(4).ids for _ in range(50)])
    assert (ids[:, -1] == 22).all()
    assert set(ids[:, :-1].flat) == set(range(13, 23))


def test_ere_range_shrinks_within_a_burst_and_resets_for_the_next():
    sampler = EmphasisingRecent(eta=0.5**0.004, final_eta=0.5**0.004, fewest=10)
    buffer = add_episode(create_buffer(ReplayMethod(sampler=sampler), capacity=101), 200)
    for _ in range(2):
        add_episode(buffer, 4)  # With K = 4, update k sees 101 / 2^k items.
        newest = buffer.pack.store.step_counts[0] - 1
        assert [newest + 1 - buffer.sample(2_000).ids.min() for _ in range(4)] == [50, 25, 12, 10]


def test_ere_is_uniform_at_the_end_of_the_run():
    buffer = add_episode(
        create_buffer(ReplayMethod(sampler=EmphasisingRecent(fewest=1)), 50, 50), 50
    )
    assert {len(set(buffer.sample(2_000).ids)) for _ in range(50)} == {50}


@pytest.mark.parametrize(("total_steps", "factor"), [(10**9, 2.5), (300, 1.75), (150, 1)])
def test_aer_selects_candidates_by_cosine_similarity(total_steps, factor):
    buffer = create_buffer(ReplayMethod(sampler=Attentive()), total_steps=total_steps)
    add_episode(buffer, 80, state=(50.0, 50.0))  # A larger dot product, but a smaller cosine.
    add_episode(buffer, 20, state=(0.1, 0.0), is_finished=False)
    assert (buffer.sample(20_000).ids >= 80).mean() == pytest.approx(0.2 * factor, abs=0.02)


def test_sem_similarity_matches_worked_example():
    # The latest returns have m = 20, and scale to 0 and 1, so f = 1.
    similarity = compute_similarity(np.array([20, 25, 0.0]), np.array([10, 30.0]), exponent=2)
    assert similarity.tolist() == [1, 0.75**2, 0]


@pytest.mark.parametrize("value", [0.1, -0.7, 3.0])
def test_sem_similarity_is_exact_when_the_latest_returns_are_equal(value):
    latest_returns = np.full(10, value)
    assert (compute_similarity(latest_returns[:2], latest_returns, 1.0) == np.inf).all()
    assert compute_similarity(np.array([value, 5]), latest_returns, 1.0).tolist() == [1, 1]


def test_sem_evicts_items_with_returns_near_the_current_mean():
    buffer = create_buffer(ReplayMethod(eviction=Staged(window=2)), capacity=40)
    for episode_return in (0, 100, 99, 101):
        add_episode(buffer, 10, episode_return)
    for _ in range(30):
        buffer.update(buffer.sample(64))
    add_episode(buffer, 30, is_finished=False)
    assert sorted(buffer.pack.items.ids[0]) == [*range(10), *range(40, 70)]


def test_sem_evicts_randomly_when_no_item_is_queued():
    buffer = add_episode(create_buffer("sem", capacity=50), 100)
    stored_ids = buffer.pack.items.ids[0]
    assert len(set(stored_ids)) == 50
    assert 10 < (stored_ids < 50).sum() < 30  # About 50 / e survive.


def test_incompatible_methods_are_refused():
    with pytest.raises(UsageError, match="Combined needs FIFO eviction"):
        create_buffer(ReplayMethod(sampler=Combined(), eviction=Staged()))
    with pytest.raises(UsageError, match="needs total_steps"):
        create_buffer("aer", total_steps=0)
    with pytest.raises(UsageError, match="LFIW needs actions as floats"):
        ReplayBuffer(10, Field((2,)), method=method_named("lfiw"))
    with pytest.raises(UsageError, match="DisCor needs vector observations"):
        ReplayBuffer(10, Field((4, 84, 84)), method=method_named("discor"))


def test_weight_with_wrong_shape_is_refused():
    class FixedSizeWeight(LossWeight):
        def weights(self, replay, batch):
            return np.ones(3)

    buffer = add_episode(create_weighted_buffer(FixedSizeWeight()), 5)
    with pytest.raises(
        UsageError, match=r"FixedSizeWeight\.weights must return shape \(4,\), not \(3,\)"
    ):
        buffer.loss_weights(buffer.sample(4))


def test_ere_range_does_not_depend_on_capacity_beyond_the_run_length():
    def sample_ids(capacity):
        buffer = add_episode(create_buffer("ere", capacity, total_steps=200), 100)
        return [buffer.sample(8).ids.tolist() for _ in range(100)]

    assert sample_ids(201) == sample_ids(10_000)


@pytest.mark.parametrize("weight_class", [LFIW, RAER, DisCor])
def test_built_in_weight_is_captured_and_its_subclass_is_eager(weight_class):
    class Subclass(weight_class):
        pass

    assert get_weight(create_weighted_buffer(weight_class(hidden=(4,)))).train_step.capture
    assert not get_weight(create_weighted_buffer(Subclass(hidden=(4,)))).train_step.capture


@pytest.mark.parametrize("name", ["aer", "raer", "remern"])
def test_dict_observation_acts_like_its_concatenated_fields(name):
    def sample_weighted_batch(observation, convert):
        method = method_named(name)
        buffer = ReplayBuffer(100, observation, Field((1,)), method=method, total_steps=10_000)
        for t, (state, next_state) in enumerate(pairwise(states)):
            buffer.add(convert(state), [0.0], t, convert(next_state), t % 5 == 4)
        batch, ones = buffer.sample(8), np.ones((8, 1))
        weights = buffer.loss_weights(batch, critic_errors=ones, next_action=ones)
        return batch.ids.tolist(), weights.tolist()

    states = np.random.default_rng(0).normal(size=(21, 3)).astype(np.float32)
    fields = {"position": Field((2,)), "arm": {"angle": Field()}}
    actual = sample_weighted_batch(fields, lambda x: {"position": x[:2], "arm": {"angle": x[2]}})
    assert actual == sample_weighted_batch(Field((3,)), np.asarray)


def test_learnt_weight_refuses_a_dict_with_an_image():
    fields = {"state": Field((2,)), "image": Field((3, 8, 8), np.uint8)}
    with pytest.raises(UsageError, match=r"vector observations, not images of shape \(3, 8, 8\)"):
        ReplayBuffer(10, fields, Field((1,)), method=method_named("lfiw"))
