"""The histograms of a run, against those of the samples that a test records itself."""

from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pytest
from agent_cases import SHORT_DQN, SHORT_R2D2, SHORT_SAC
from support import advance_to_update, run_to_completion, start_job, train_pack

from replaykit.core.checkpoint import load_state, save_state
from replaykit.core.histogram_format import BIN_COLUMNS, TABLE_NAME

DQN = SHORT_DQN.replace(eval_episodes=0)
# The lower edges of bins 1 to 31, as the manual gives them.
BINS = np.arange(1, 32)
EDGES = {"age": 2.0 ** (BINS - 1), "count": 2.0 ** (BINS - 1)}
EDGES |= {"priority": 2 ** ((BINS - 11) / 2), "weight": 2 ** ((BINS - 22) / 3)}


def get_table(result):
    table = pd.DataFrame(result.tables[TABLE_NAME]).set_index(["quantity", "step"])
    return table.reindex(columns=["interval", "uniform_share", *BIN_COLUMNS], fill_value=0)


def record_samples(job):
    """Returns a list that receives (quantity, step, value, mass) for each sample of run 0."""
    replay, samples, replay_counts = job.agent.replay, [], Counter()
    sample, compute_weights = replay.sample, replay.loss_weights

    def sample_and_record(batch_size):
        batch, step = sample(batch_size), job.agent.steps[0]
        ratios = batch.probability[0] * replay.items.size[0] * (1 + 1e-9)
        for anchor, ratio in zip(batch.ids[0], ratios, strict=True):
            values = {"collected": anchor + 1, "age": step - 1 - anchor, "priority": ratio}
            values["count"] = replay_counts[anchor]
            samples.extend((quantity, step, value, 1) for quantity, value in values.items())
            replay_counts[anchor] += 1
        return batch

    def compute_and_record_weights(batch, **reported):
        weights, step = compute_weights(batch, **reported), job.agent.steps[0]
        for anchor, row in zip(batch.ids[0], weights[0], strict=True):
            samples.extend(("weight", step, weight, 1) for weight in np.ravel(row))
            samples.append(("weighted_collected", step, anchor + 1, np.mean(row)))
        return weights

    replay.sample, replay.loss_weights = sample_and_record, compute_and_record_weights
    return samples


@pytest.mark.parametrize(
    ("settings", "interval"),
    [
        (DQN.replace(replay="per", n_step=3), 5),
        (DQN.replace(replay="per", steps=101, envs=4), 6),  # It ends at step 104.
        (DQN.replace(replay="per", steps=300, warmup_steps=2, episodes=1000), 16),
        (SHORT_R2D2.replace(replay="per", eval_episodes=0), 8),
    ],
)
def test_histograms_count_every_sample_in_the_documented_bins(settings, interval):
    job = start_job([settings])
    samples = record_samples(job)
    table = get_table(run_to_completion(job)[0])
    expected, shares = defaultdict(lambda: np.zeros(32)), defaultdict(list)
    for quantity, step, value, mass in samples:
        edges = EDGES.get(quantity, (BINS - 1) * interval + 1)
        end_step = -(-step // interval) * interval
        expected[quantity, end_step][np.searchsorted(edges, value, side="right")] += mass
        shares[end_step] += [interval / step] * (quantity == "collected")
    assert set(table["interval"]) == {interval}
    assert set(table.index) == set(expected)
    assert len(table.index.unique("quantity")) == 6
    for (quantity, step), counts in expected.items():
        row = table.loc[quantity, step]
        tolerance = 1e-3 if quantity == "weighted_collected" else 0
        np.testing.assert_allclose(row[BIN_COLUMNS], counts, tolerance, err_msg=quantity)
        if quantity == "collected" and step > interval:
            assert row["uniform_share"] == pytest.approx(np.mean(shares[step]), rel=1e-4)


def test_each_critic_has_a_weight():
    (result,) = train_pack([SHORT_SAC.replace(replay="lap", eval_episodes=0)])
    totals = get_table(result)[BIN_COLUMNS].sum(axis=1).groupby("quantity").sum()
    assert totals["weight"] == 2 * totals["age"] == 2 * 60 * 32


def test_run_has_the_same_histograms_in_a_pack_with_other_methods():
    packed, _ = train_pack([DQN, DQN.replace(replay="per", steps=120)])
    pd.testing.assert_frame_equal(get_table(packed), get_table(train_pack([DQN])[0]))
    assert set(get_table(packed).index.unique("quantity")) == {"collected", "age", "count"}


def test_histograms_resume_exactly(tmp_path):
    runs = [DQN.replace(replay="per"), DQN.replace(episodes=1000)]
    job, resumed_job = advance_to_update(start_job(runs), 30), start_job(runs)
    save_state(job, tmp_path / "checkpoint.npz")
    load_state(resumed_job, tmp_path / "checkpoint.npz")
    expected, actual = run_to_completion(job), run_to_completion(resumed_job)
    for run in range(2):
        tables = get_table(actual[run]), get_table(expected[run])
        pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_run_resumed_from_a_checkpoint_without_histograms_has_none(tmp_path):
    job = advance_to_update(start_job([DQN]), 30)
    del job.agent.replay.items.histograms
    for update_count in (40, 50):  # Its later checkpoints must not start them either.
        save_state(job, tmp_path / "checkpoint.npz")
        load_state(job := start_job([DQN]), tmp_path / "checkpoint.npz")
        advance_to_update(job, update_count)
    assert TABLE_NAME not in run_to_completion(job)[0].tables


def test_weights_of_external_rows_are_not_counted():
    items = start_job([DQN.replace(replay="per")]).agent.replay.items
    items.record_weights(np.array([[0.5, 1]], np.float32), np.array([[0, -1]]))
    assert np.nansum(items.histograms.counts[:, 0], axis=(0, 2)).tolist() == [0, 0, 0, 0, 0.5, 1]
