"""Helpers for the tests of several packages."""

import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from io import StringIO
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import pytest

from replaykit.cli.main import main
from replaykit.core.checkpoint import load_state, save_state


def start_job(runs, seeds=None):
    """Validate a pack of settings and start its job in this process."""
    assert len({run.get_pack_key() for run in runs}) == 1, "the runs have different pack keys"
    for run in runs:
        run.check("cpu")
    return runs[0].start(runs, list(seeds or range(len(runs))))


def run_to_completion(job):
    """Advance `job` until it is done, and return its results by index in the pack."""
    results = {}
    while not job.done:
        results |= job.advance()
    return results


def advance_to_update(job, update_count):
    """Advance `job` until its agent has made `update_count` updates, and return it."""
    while job.agent.updates < update_count:
        job.advance()
    return job


def start_and_warm_up(settings, run_count):
    """A job of `run_count` runs of `settings`, at the end of their warm-up."""
    job = start_job([settings] * run_count)
    while job.agent.steps[0] < settings.warmup_steps:
        job.advance()
    return job


def train_pack(runs, seeds=None):
    """Train `runs` as one pack, and return their results in order."""
    results = run_to_completion(start_job(runs, seeds))
    return [results[index] for index in range(len(runs))]


def assert_same_result(actual, expected, tolerance=0.0):
    """Compare status, curves, policy and scores: bit for bit, unless `tolerance` is given."""
    assert actual.status == expected.status
    for field in ("curves", "policy", "scores"):
        actual_values, expected_values = getattr(actual, field), getattr(expected, field)
        assert actual_values.keys() == expected_values.keys()
        for name, values in expected_values.items():
            np.testing.assert_allclose(
                actual_values[name], values, tolerance, tolerance, err_msg=name
            )


def assert_pack_matches_alone(runs, tolerance=1e-3):
    """Batched products round differently from single ones, so `runs` must be short."""
    for seed, packed_result in enumerate(train_pack(runs)):
        assert_same_result(packed_result, train_pack([runs[seed]], [seed])[0], tolerance)


def assert_resumes_exactly(runs, checkpoint_directory):
    """Checkpoint at 60% progress, resume in a new job, and compare with the uninterrupted job."""
    path, job = checkpoint_directory / "checkpoint.npz", start_job(runs)
    while job.progress < 0.6:
        job.advance()
    save_state(job, path)
    expected = run_to_completion(job)
    assert expected

    resumed_job = start_job(runs)
    load_state(resumed_job, path)
    actual = run_to_completion(resumed_job)
    for index, result in expected.items():
        assert not actual[index].notes
        assert_same_result(actual[index], result)


def build_command(*arguments):
    return [sys.executable, "-m", "replaykit", *map(str, arguments)]


def run_cli(*arguments, cwd=None, expect=0):
    """Run the command line in a subprocess, and assert that its exit status is `expect`."""
    result = subprocess.run(build_command(*arguments), cwd=cwd, capture_output=True, text=True)
    assert result.returncode == expect, result.stdout + result.stderr
    return result


def run_cli_in_process(*arguments, cwd=".", expect=0):
    """`run_cli` without a subprocess, which saves seconds of imports. Returns stdout and stderr."""
    output = StringIO()
    with (
        chdir(cwd),
        patch("sys.argv", ["replaykit", *map(str, arguments)]),
        redirect_stdout(output),
        redirect_stderr(output),
        pytest.raises(SystemExit) as exit_info,
    ):
        main()
    assert (exit_info.value.code or 0) == expect, output.getvalue()
    return output.getvalue()


def add_random_steps(buffer, env, observation, step_count):
    """Add `step_count` steps of `env` under random actions to `buffer`, from `observation` on."""
    for _ in range(step_count):
        action = env.action_space.sample()
        next_observation, reward, terminated, truncated, info = env.step(action)
        buffer.add(observation, action, reward, next_observation, terminated, truncated, info)
        observation = next_observation
        if isinstance(env, gym.Env) and (terminated or truncated):
            observation, _ = env.reset()
