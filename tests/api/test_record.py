import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from support import run_cli, run_cli_in_process

import replaykit
from replaykit import UsageError
from replaykit.envs.make import make_env

STUDY = """
import gymnasium as gym
from replaykit import Experiment, Study
from replaykit.agents.dqn import DQN

base = DQN(steps=60, warmup_steps=50, eval_episodes=0)
tasks = {
    "pole": {"wrappers": (lambda env: gym.wrappers.TimeLimit(env, 5),)},
    "maze": {"env": "replaykit/TMaze-v0"},
}
STUDY = Study("video", Experiment(base, grid={"task": tasks}, seeds=[0]))
"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("record")
    (directory / "video.py").write_text(STUDY)
    replaykit.run(directory / "video.py", out=directory, workers=1, quiet=True)
    return directory


@pytest.fixture(scope="module")
def run_ids(output_directory):
    return {run.task: run.run_id for run in replaykit.status(output_directory, quiet=True)}


def test_error_for_an_unregistered_environment_names_the_study_option(
    output_directory, run_ids, monkeypatch
):
    monkeypatch.delitem(gym.registry, "CartPole-v1")
    with pytest.raises(UsageError, match=r"CartPole-v1 is not registered.*`study`"):
        replaykit.record(run_ids["pole"], out=output_directory, study=output_directory / "video.py")


def test_command_writes_a_gif_of_a_run_with_a_lambda(output_directory, run_ids):
    arguments = ["record", run_ids["pole"], "--episodes", 2, "--study", "video.py"]
    assert run_cli(*arguments, cwd=output_directory).stdout.count("return 5 in 5 steps") == 2
    with Image.open(output_directory / "videos" / f"{run_ids['pole']}.gif") as image:
        assert image.size == (600, 400)
        assert 2 < image.n_frames <= 12  # Equal consecutive frames are merged.


def test_mp4_has_a_frame_per_reset_and_step(output_directory, run_ids, tmp_path):
    ffmpeg = pytest.importorskip("imageio_ffmpeg")
    path = tmp_path / "pole.mp4"
    recording = replaykit.record(run_ids["pole"], path, out=output_directory, max_steps=3, fps=10)
    assert (recording.returns, recording.lengths) == ([3], [3])
    metadata, *frames = ffmpeg.read_frames(str(path))
    assert (metadata["fps"], metadata["size"], len(frames)) == (10, (600, 400), 4)


def test_invalid_request_writes_nothing(output_directory, run_ids, tmp_path):
    def record(task, name, *options):
        arguments = [run_ids[task], tmp_path / name, "--out", output_directory, *options]
        return run_cli_in_process("record", *arguments, expect=2)

    assert "TMaze-v0 cannot render" in record("maze", "a.gif")
    assert "unknown video format '.avi'" in record("pole", "a.avi")
    assert "episodes=0" in record("pole", "a.gif", "--episodes", 0)
    assert not list(tmp_path.iterdir())
    with pytest.raises(UsageError, match="render_mode='ansi'"):
        replaykit.load_policy(run_ids["pole"], output_directory).make_env(render_mode="ansi")


@pytest.mark.parametrize(
    "env_id",
    [
        *("Hopper-v5", "replaykit/Pong-ram-v0", "replaykit/Maze-v0", "replaykit/BitFlip-v0"),
        *("replaykit/Arena-v0", "replaykit/dmc-cartpole-swingup-v0", "replaykit/Crafter-v0"),
    ],
)
def test_rendering_shows_the_scene_and_leaves_the_episode_unchanged(env_id):
    with make_env(env_id) as plain, make_env(env_id, {"render_mode": "rgb_array"}) as rendered:
        plain.reset(seed=0), rendered.reset(seed=0)
        for _ in range(2):
            frame, action = rendered.render(), plain.action_space.sample()
            np.testing.assert_equal(rendered.step(action)[:2], plain.step(action)[:2])
    assert (frame.dtype, frame.shape[2]) == (np.uint8, 3)
    assert frame.std() > 10
