import os
import re
import subprocess
import sys

import cv2
import numpy as np
import pytest

from replaykit.envs.make import make_env
from replaykit.errors import UsageError, format_install_command

ARENA, CARTPOLE = "replaykit/Arena-v0", "replaykit/dmc-cartpole-swingup-v0"
ZERO_ACTION, TOWARD_BALL = np.zeros(2), np.array([1.0, -1.0])


def make_rendering_env_or_skip(env_id, **options):
    try:
        return make_env(env_id, options)
    except UsageError as error:
        if "cannot render" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def control():
    pytest.importorskip("dm_control")


def test_ball_appears_at_ball_at_with_expected_sensor_values():
    observations = {}
    for sensor in ("broad", "thin"):
        env = make_env(ARENA, {"ball_at": 2, "sensor": sensor})
        env.reset()
        assert not env.step(ZERO_ACTION)[0][20:].any()
        observations[sensor] = env.step(ZERO_ACTION)[0]
    # From the middle, walls are 2 m away and the ball √2 m, along ray 14.
    gap = 2**0.5 - 0.3
    assert observations["thin"][[4, 6]] == pytest.approx([1 - 2 / 3, 1 - 8**0.5 / 3])
    assert observations["thin"][20:] == pytest.approx(np.eye(16)[14] * (1 - gap / 3))
    assert observations["broad"][[34, 22]] == pytest.approx((1 - gap / 6) * np.exp([0, -2]))


def test_ball_has_no_collisions_before_spawning_and_spawns_clear_of_agent():
    env = make_env(ARENA, {"ball_at": 11})
    env.reset()
    for _ in range(11):
        env.step(TOWARD_BALL)
    arena = env.unwrapped
    assert np.linalg.norm(arena.data.qpos[:2] - [1, -1]) < 0.6
    assert (arena.data.qpos[2:].tolist(), arena.interactions) == ([-1, 1], [])


def test_sustained_contact_is_one_interaction_and_table_ends_at_latest_step():
    env = make_env(ARENA, {"ball_at": 0, "path_steps": 9})
    env.reset()
    env.unwrapped.data.qpos[:] = 1.3, -1.3, 1.7, -1.7  # The ball is trapped in the corner.
    for action in [TOWARD_BALL] * 20 + [-TOWARD_BALL] * 5 + [TOWARD_BALL] * 25:
        env.step(action)
    tables = env.unwrapped.get_tables()
    assert tables["interactions"]["interactions"] == [0, 1, 2, 2]
    start, first, second, end = tables["interactions"]["step"]
    assert (start, end) == (0, 50) and first < 5 and second > 25
    assert tables["path"]["step"] == [0, 4, 8]


def test_reset_preserves_state_only_after_truncation():
    env = make_env(ARENA, {"episode_steps": 2})
    origin, _ = env.reset()
    env.step(TOWARD_BALL)
    final_observation, _, terminated, truncated, _ = env.step(TOWARD_BALL)
    assert truncated and not terminated and final_observation[0] > 0
    assert (env.reset(seed=1)[0] == final_observation).all()
    assert (env.reset(seed=1)[0] == origin).all()


def test_camera_renders_ball_only_when_spawned_and_in_view():
    env = make_rendering_env_or_skip(ARENA, sensor="camera", ball_at=4)
    env.reset()

    def count_magenta_pixels(turn):
        red, green, blue = env.step(np.array([0, turn]))[0].astype(int)
        return ((red > green + 100) & (blue > green + 100)).sum()

    assert [count_magenta_pixels(turn) for turn in (-1, -1, -1)] == [0, 0, 0]
    assert count_magenta_pixels(0) > 100
    assert [count_magenta_pixels(1) for _ in range(6)][-1] == 0


@pytest.mark.parametrize(
    ("env_id", "module", "extra"),
    [("replaykit/Crafter-v0", "crafter", "crafter"), (CARTPOLE, "dm_control.suite", "control")],
)
def test_missing_extra_reports_install_command(env_id, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=re.escape(format_install_command(extra))):
        make_env(env_id)


def test_crafter_episode_is_deterministic_and_reports_22_achievements():
    pytest.importorskip("crafter")
    env = make_env("replaykit/Crafter-v0")

    def run_episode():
        rng, frames = np.random.default_rng(0), [env.reset(seed=3)[0]]
        while True:
            frame, _, terminated, truncated, info = env.step(rng.integers(17))
            frames.append(frame)
            if terminated or truncated:
                return np.array(frames), terminated, info["episode_stats"]

    frames, terminated, stats = run_episode()
    assert terminated and len(stats) == 22 and frames.shape[1:] == (3, 64, 64)
    assert np.array_equal(frames, run_episode()[0])


def test_crafter_time_limit_truncates():
    pytest.importorskip("crafter")
    env = make_env("replaykit/Crafter-v0", {"length": 1})
    env.reset(seed=0)
    assert env.step(0)[2:4] == (False, True)


def test_pole_is_constrained_until_first_episode_after_release_at(control):
    env = make_env(CARTPOLE, {"release_at": 10, "action_repeat": 20})

    def measure_peak_height():
        env.reset(seed=0)
        steps = [env.step(np.array([(-1.0) ** (t // 4)])) for t in range(50)]
        assert steps[-1][2:4] == (False, True)
        return max(observation[1] for observation, *_ in steps)  # The pole's cosine.

    assert measure_peak_height() < -0.95
    assert measure_peak_height() > -0.7


@pytest.mark.parametrize("task", ["acrobot-swingup", "ball_in_cup-catch", "cheetah-run"])
def test_constrained_joints_start_within_their_limits(control, task):
    env = make_env(f"replaykit/dmc-{task}-v0", {"release_at": 1})
    env.reset(seed=0)
    for joint, (low, high) in env.unwrapped.constraints.items():
        assert low <= env.unwrapped.physics.named.data.qpos[joint] <= high


def test_background_files_cycle_at_swap_steps(control, tmp_path):
    files = [str(tmp_path / name) for name in ("red é.png", "grey.jpg")]
    cv2.imwrite(files[0], np.full((30, 50, 4), (0, 0, 255, 255), np.uint8))
    cv2.imwrite(files[1], np.full((90, 90), 128, np.uint8))
    env = make_rendering_env_or_skip(
        CARTPOLE, obs_type="pixels", swap_at=[1, 2], backgrounds=", ".join(files)
    )
    corners = []
    for _ in range(3):
        image = env.reset(seed=0)[0]
        corners.append(image[:, 0, 0].tolist())
        assert image[:, 32, 32].tolist() != corners[-1]  # The cart stays in front.
        assert env.step(np.zeros(1))[0][:, 0, 0].tolist() == corners[-1]
    assert corners == [[255, 0, 0], [128, 128, 128], [255, 0, 0]]


@pytest.mark.parametrize(
    ("env_id", "options", "message"),
    [
        (ARENA, {"ball": 3}, "did you mean ball_at"),
        (CARTPOLE, {"swap_at": 5}, "obs_type='pixels'"),
        (CARTPOLE, {"obs_type": "pixels", "backgrounds": ["none.png"]}, "no background image"),
        (CARTPOLE, {"obs_type": "pixels", "backgrounds": [__file__]}, "not an image"),
        ("replaykit/dmc-walker-walk-v0", {"release_at": 5}, "not walker"),
    ],
)
def test_invalid_options_are_rejected(env_id, options, message):
    with pytest.raises(UsageError, match=message):
        make_env(env_id, options)


@pytest.mark.parametrize(
    ("env_id", "options", "first_import"),
    [
        ("Hopper-v5", {"render_mode": "rgb_array"}, "torch"),
        (CARTPOLE, {}, "torch"),
        (CARTPOLE, {"obs_type": "pixels"}, "dm_control.suite"),
    ],
)
def test_torch_optimizer_can_be_created_once_opengl_is_loaded(env_id, options, first_import):
    make_rendering_env_or_skip(CARTPOLE, obs_type="pixels")
    program = f"""
import {first_import}, torch
from replaykit.envs.make import make_env
with make_env({env_id!r}, {options}) as env:
    env.reset(seed=0), env.render_mode and env.render()
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
"""
    variables = {"MUJOCO_GL": "egl", **os.environ}
    assert subprocess.run([sys.executable, "-c", program], env=variables).returncode == 0
