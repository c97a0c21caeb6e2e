"""`record`: a video or GIF of a trained policy."""

import math
import shutil
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image
from rich.console import Console

from replaykit.api.policies import TrainedPolicy, load_policy
from replaykit.core.files import open_atomic
from replaykit.core.settings import Count, Natural, Positive, Settings
from replaykit.envs.make import Env
from replaykit.envs.wrappers import SCORE_KEY
from replaykit.errors import UsageError, import_optional, make_unknown_name_error

DEFAULT_FPS = 30
MAX_GIF_FPS = 50
"""Browsers slow a GIF whose frames last under 20 ms."""
SUFFIXES = (".gif", ".mp4")


class Recording(NamedTuple):
    path: Path
    returns: list[float]
    """Of each recorded episode, as far as it was recorded."""
    lengths: list[int]


class RecordingOptions(Settings):
    episodes: Count
    max_steps: Count
    seed: Natural
    fps: Positive | None


def record(
    run_id: str,
    path: str | Path | None = None,
    *,
    out: str | Path = ".",
    episodes: int = 1,
    max_steps: int = 1_000,
    seed: int = 0,
    fps: float | None = None,
    study: str | Path | None = None,
    quiet: bool = False,
) -> Recording:
    """Write `episodes` of the final policy of `run_id`, each of at most `max_steps`, to `path`.

    `path` ends in .gif or .mp4, and is `out`/videos/<run_id>.gif by default. `fps` is in steps per
    second of video; the environment's by default. `study` is as in `load_policy`.
    """
    options = RecordingOptions(episodes=episodes, max_steps=max_steps, seed=seed, fps=fps)
    path = Path(out, "videos", f"{run_id}.gif") if path is None else Path(path)
    if (suffix := path.suffix.lower()) not in SUFFIXES:
        raise make_unknown_name_error("video format", suffix, SUFFIXES)
    if path.is_dir():
        raise UsageError(f"{path} is a directory")
    policy, recording = load_policy(run_id, out, seed=seed, study=study), Recording(path, [], [])
    with policy.make_env(render_mode="rgb_array") as env, open_atomic(path) as file:
        write_frames = _write_gif if suffix == ".gif" else _write_mp4
        frames = _iter_frames(policy, env, options, recording)
        write_frames(file, frames, options.fps or env.metadata.get("render_fps") or DEFAULT_FPS)
    console = Console(quiet=quiet, highlight=False)
    for episode_return, length in zip(recording.returns, recording.lengths, strict=True):
        note = f" (max_steps={max_steps})" if length == max_steps else ""
        console.out(f"return {episode_return:.6g} in {length} steps{note}")
    console.out(f"Wrote {path}")
    return recording


def _iter_frames(
    policy: TrainedPolicy, env: Env, options: RecordingOptions, recording: Recording
) -> Iterator[np.ndarray]:
    """The frame after each reset and step. Each episode's totals are appended to `recording`."""
    for episode in range(options.episodes):
        observation, _ = env.reset(seed=options.seed + episode)
        reward, episode_return, length, is_done = 0.0, 0.0, 0, False
        yield _render_frame(env, policy.settings.env)
        while not is_done and length < options.max_steps:
            action = policy(observation, reward, first=not length)
            observation, step_reward, terminated, truncated, info = env.step(action)
            reward, is_done, length = float(step_reward), terminated or truncated, length + 1
            episode_return += info.get(SCORE_KEY, reward)
            yield _render_frame(env, policy.settings.env)
        recording.returns.append(episode_return)
        recording.lengths.append(length)


def _render_frame(env: Env, env_id: str) -> np.ndarray:
    try:
        frame = np.array(env.render())
    except UsageError:
        raise
    except Exception as error:  # A missing library or display surfaces as almost any type.
        raise UsageError(f"cannot render {env_id}: {type(error).__name__}: {error}") from error
    if frame.dtype != np.uint8 or frame.shape[2:] != (3,):
        raise UsageError(
            f"{env_id}'s render() must return uint8 [height, width, 3], "
            f"not {frame.dtype}{list(frame.shape)}"
        )
    return frame


def _write_gif(file: BinaryIO, frames: Iterator[np.ndarray], fps: float) -> None:
    stride = math.ceil(fps / MAX_GIF_FPS)
    images = (
        Image.fromarray(frame).quantize(method=Image.Quantize.FASTOCTREE)
        for frame in islice(frames, 0, None, stride)
    )
    milliseconds = 10 * round(100 * stride / fps)  # The format counts hundredths of a second.
    next(images).save(
        file, "GIF", save_all=True, append_images=images, duration=milliseconds, loop=0
    )


def _write_mp4(file: BinaryIO, frames: Iterator[np.ndarray], fps: float) -> None:
    ffmpeg, first_frame = import_optional("imageio_ffmpeg", "video"), next(frames)
    height, width, _ = first_frame.shape
    padding = (0, height % 2), (0, width % 2), (0, 0)  # H.264 needs even sizes.
    with TemporaryDirectory() as directory:  # ffmpeg needs a file name, since it seeks.
        path, size = Path(directory, "video.mp4"), (width + width % 2, height + height % 2)
        writer = ffmpeg.write_frames(
            str(path), size, fps=fps, quality=8, macro_block_size=2, ffmpeg_log_level="error"
        )
        with closing(writer):
            writer.send(None)
            for frame in chain([first_frame], frames):
                writer.send(np.pad(frame, padding, "edge").tobytes())
        with path.open("rb") as video:
            shutil.copyfileobj(video, file)
