"""DeepMind Control tasks (Tassa et al., 2018), plain or with the changes of Kauvar et al. (2023).

They need the `control` extra.
"""

import logging
import warnings
from bisect import bisect_right
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal

import cv2
import gymnasium as gym
import numpy as np
from pydantic import AfterValidator, BeforeValidator

from replaykit.core.settings import ACCEPT_SINGLE_INT, Count, Natural, Settings
from replaykit.envs.camera import IMAGE_SIZE, Camera
from replaykit.envs.rendering import FRAME_SIZE, RenderMode
from replaykit.errors import UsageError, import_optional

TASKS = {
    "acrobot": ("swingup", "swingup_sparse"),
    "ball_in_cup": ("catch",),
    "cartpole": ("balance", "balance_sparse", "swingup", "swingup_sparse"),
    "cheetah": ("run",),
    "finger": ("spin", "turn_easy", "turn_hard"),
    "fish": ("upright", "swim"),
    "hopper": ("stand", "hop"),
    "humanoid": ("stand", "walk", "run"),
    "pendulum": ("swingup",),
    "point_mass": ("easy",),
    "quadruped": ("walk", "run"),
    "reacher": ("easy", "hard"),
    "walker": ("stand", "walk", "run"),
}

CONSTRAINTS: dict[str, dict[str, Any]] = {
    "acrobot": {"shoulder": np.radians([175, 185])},
    "ball_in_cup": {"ball_z": (-0.151, -0.091)},
    "cartpole": {"hinge_1": np.radians([175, 185])},
    "cheetah": {
        "bthigh": np.radians([50, 60]),
        "fthigh": np.radians([-57, -52]),
        "fshin": np.radians([-70, -60]),
        "ffoot": np.radians([-28, -26]),
    },
}
"""Each joint's range before its release, as in the authors' adaptgym package."""
FLOOR_OPACITY = 0.1

# MuJoCo repeats this about dm_control's own cheetah at every load, and no user can act on it.
logging.getLogger("absl").addFilter(lambda record: "'settotalmass'" not in record.getMessage())


def _split_paths(files: Any) -> Any:
    """Accepts a list of paths as one comma-separated string, for the command line."""
    return [name.strip() for name in files.split(",")] if isinstance(files, str) else files


class ControlOptions(Settings):
    """Times are in agent steps, each of `action_repeat` control steps."""

    obs_type: Literal["state", "pixels"] = "state"
    action_repeat: Count = 2
    release_at: Natural = 0
    """Joints are constrained in the episodes that start before this step."""
    swap_at: Annotated[
        tuple[Count, ...], ACCEPT_SINGLE_INT, AfterValidator(lambda steps: tuple(sorted(steps)))
    ] = ()
    """The background changes to the next one in the episodes that start from these steps on."""
    backgrounds: Annotated[tuple[str, ...], BeforeValidator(_split_paths)] = ()
    """Image files, used cyclically. By default, swaps alternate between two generated textures."""
    render_mode: RenderMode = None


class Control(gym.Env[np.ndarray, np.ndarray]):
    """An episode's statistics count the task `changes` that preceded it."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, domain: str, task: str, **options: Any) -> None:
        self.options = settings = ControlOptions(**options)
        if settings.release_at and domain not in CONSTRAINTS:
            raise UsageError(f"release_at needs one of {', '.join(CONSTRAINTS)}, not {domain}")
        if (settings.swap_at or settings.backgrounds) and settings.obs_type != "pixels":
            raise UsageError("a background can only be seen with obs_type='pixels'")
        self.backgrounds = [read_background(Path(path)) for path in settings.backgrounds]
        if settings.swap_at and not self.backgrounds:
            self.backgrounds = [generate_background(seed) for seed in (0, 1)]
        if settings.swap_at and len(self.backgrounds) < 2:
            raise UsageError("swap_at needs two backgrounds or more, or none for generated ones")

        with warnings.catch_warnings(action="ignore"):  # dm_control warns if there is no display.
            self.simulation = import_optional("dm_control.suite", "control").load(domain, task)
        self.physics = physics = self.simulation.physics
        self.constraints = CONSTRAINTS[domain] if settings.release_at else {}
        self.original_limits = physics.model.jnt_limited.copy(), physics.model.jnt_range.copy()
        self.steps, self.camera, self.render_mode = 0, None, settings.render_mode
        camera_index = 2 * (domain == "quadruped")
        self._create_camera = partial(Camera, physics.model.ptr, physics.data.ptr, camera_index)

        actions = self.simulation.action_spec()
        self.action_space = gym.spaces.Box(
            *np.array([actions.minimum, actions.maximum], np.float32)
        )
        if settings.obs_type == "pixels":
            self.camera = self._create_camera()
            self.observation_space = gym.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
        else:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, self._get_observation().shape)
        self.metadata = self.metadata | {
            "render_fps": 1 / (self.simulation.control_timestep() * settings.action_repeat),
            "changing": bool(settings.release_at or settings.swap_at),
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.simulation.task.random.seed(self.np_random.integers(2**31))
        self.swap_count = bisect_right(self.options.swap_at, self.steps)
        model, named = self.physics.model, self.physics.named
        active_limits = self.constraints if self.steps < self.options.release_at else {}
        self.change_count = self.swap_count + (0 < self.options.release_at <= self.steps)
        model.jnt_limited[:], model.jnt_range[:] = self.original_limits
        for joint, limits in active_limits.items():
            named.model.jnt_limited[joint], named.model.jnt_range[joint] = True, limits
        self.simulation.reset()
        if active_limits:  # A joint outside its range would get a large constraint force.
            for joint, limits in active_limits.items():
                named.data.qpos[joint] = named.data.qpos[joint].clip(*limits)
            self.physics.after_reset()
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        reward = 0.0
        for _ in range(self.options.action_repeat):
            result = self.simulation.step(action)
            reward += result.reward
            if result.last():
                break
        self.steps += 1
        terminated = result.discount == 0
        info = {"episode_stats": {"changes": self.change_count}} if result.last() else {}
        return self._get_observation(), reward, terminated, result.last() and not terminated, info

    def render(self) -> Any:
        """The scene as uint8 [height, width, 3], without a swapped background."""
        return self._video_camera.render() if self.render_mode else None

    @cached_property
    def _video_camera(self) -> Camera:
        return self._create_camera(FRAME_SIZE)

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]

    def _get_observation(self) -> np.ndarray:
        if self.camera is None:
            parts = self.simulation.task.get_observation(self.physics).values()
            return np.concatenate(list(parts), axis=None, dtype=np.float32)
        image = self.camera.render()
        if not self.backgrounds:
            return image
        sky, floor = self.camera.segment_sky_and_floor()
        background_weight = (sky + (1 - FLOOR_OPACITY) * floor)[..., None]
        background = self.backgrounds[self.swap_count % len(self.backgrounds)]
        return np.rint(background_weight * background + (1 - background_weight) * image).astype(
            np.uint8
        )


def read_background(path: Path) -> np.ndarray:
    """The image at `path`, resized to uint8 [64, 64, 3] in RGB order."""
    if not path.expanduser().is_file():
        raise UsageError(f"there is no background image {path}")
    image = cv2.imread(str(path.expanduser()), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise UsageError(f"{path} is not an image that OpenCV can read")
    return cv2.resize(image, (IMAGE_SIZE, IMAGE_SIZE), interpolation=cv2.INTER_AREA)


def generate_background(seed: int) -> np.ndarray:
    """uint8 [64, 64, 3] noise whose amplitude falls with frequency, as in natural images."""
    rng = np.random.default_rng(seed)
    octaves = [
        cv2.resize(
            rng.normal(size=(size, size, 3)),
            (IMAGE_SIZE, IMAGE_SIZE),
            interpolation=cv2.INTER_CUBIC,
        )
        / size**0.7
        for size in (2, 4, 8, 16, 32)
    ]
    return (128 + 60 * np.sum(octaves, axis=0)).clip(0, 255).astype(np.uint8)


def register() -> None:
    """Add replaykit/dmc-<domain>-<task>-v0 for each task."""
    for domain, tasks in TASKS.items():
        for task in tasks:
            gym.register(
                f"replaykit/dmc-{domain}-{task}-v0",
                "replaykit.envs.control:Control",
                kwargs={"domain": domain, "task": task},
            )
