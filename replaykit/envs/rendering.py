"""Render modes, and frames of the built-in environments."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from replaykit.errors import UsageError

type RenderMode = Literal["rgb_array"] | None

FRAME_SIZE = 480
"""Pixels along a frame's longer side. MuJoCo's default offscreen buffer is 640×480."""

EMPTY, SOLID, AGENT, GOAL = range(4)
_CELL_COLORS = np.array([(245, 245, 245), (60, 60, 60), (0, 114, 178), (230, 159, 0)], np.uint8)
_LINE_COLOR = 200


def validate_render_mode(env: gym.Env[Any, Any], env_id: str, render_mode: str) -> None:
    """Raise a UsageError unless `env` lists `render_mode`. Gymnasium would only warn."""
    modes = list(env.metadata.get("render_modes", ()))
    # `gym.make` derives a window, and a list of frames, from single frames.
    if not {render_mode.removesuffix("_list"), render_mode.replace("human", "rgb_array")} & {
        *modes
    }:
        raise UsageError(
            f"{env_id} cannot render with render_mode={render_mode!r}: its "
            f"metadata['render_modes'] is {modes}"
        )


def select_headless_backends() -> None:
    """Without a display, default MuJoCo to EGL and pygame to no window. Both read these lazily."""
    if sys.platform == "linux" and not (os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")):
        os.environ.setdefault("MUJOCO_GL", "egl")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")


def preload_triton() -> None:
    """Import Triton, if installed, with its symbols bound to its own copy of LLVM.

    `torch.optim` imports it, which is a segmentation fault once Mesa has loaded another LLVM.
    That may have happened already: with MUJOCO_GL set, importing dm_control is enough.
    """
    if sys.platform == "linux":
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_DEEPBIND)
        try:
            with suppress(ImportError):
                import_module("triton")
        finally:
            sys.setdlopenflags(flags)


def draw_cells(cells: np.ndarray) -> np.ndarray:
    """uint8 [height, width, 3] for `cells` [rows, columns] of EMPTY, SOLID, AGENT and GOAL."""
    cell_size = max(FRAME_SIZE // max(cells.shape), 2)
    frame = _CELL_COLORS[cells].repeat(cell_size, axis=0).repeat(cell_size, axis=1)
    frame[::cell_size] = frame[:, ::cell_size] = _LINE_COLOR
    return frame
