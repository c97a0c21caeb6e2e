"""An object-interaction assay after Kauvar et al. (2023): a ball appears in an empty arena."""

import math
from copy import copy
from functools import cached_property
from typing import Annotated, Any, Literal

import gymnasium as gym
import numpy as np
from pydantic import Field

from replaykit.core.settings import Count, Natural, Settings
from replaykit.envs.camera import IMAGE_SIZE, Camera
from replaykit.envs.rendering import FRAME_SIZE, RenderMode
from replaykit.kernels.jit import njit

AGENT_RADIUS, BALL_RADIUS = 0.2, 0.3
SUBSTEPS, RAY_COUNT, RAY_RANGE = 10, 16, 3.0
MIN_CONTACT_GAP = 5
"""A contact begins a new interaction after this many steps without one."""
PATH_INTERVAL = 4
MAX_TURN = 0.3
"""Radians per step, at full steering."""

_MODEL = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0"/>
  <visual><headlight ambient="0.6 0.6 0.6"/><map znear="0.005"/></visual>
  <statistic extent="{width}"/>
  <default><geom condim="1" rgba="0 0 0 1"/><joint type="slide"/></default>
  <asset>
    <texture name="tiles" type="2d" builtin="checker" width="32" height="32"
             rgb1="0.3 0.4 0.5" rgb2="0.5 0.6 0.7"/>
    <texture type="skybox" builtin="flat" width="8" height="8" rgb1="0.7 0.8 1" rgb2="0.7 0.8 1"/>
    <material name="tiles" texture="tiles" texuniform="true"/>
  </asset>
  <worldbody>
    <geom type="plane" size="{half} {half} 1" pos="0 0 -0.3" material="tiles" rgba="1 1 1 1"
          contype="0" conaffinity="0"/>
    <geom type="plane" size="0.6 {half} 1" pos="-{half} 0 0" xyaxes="0 0 -1 0 1 0"/>
    <geom type="plane" size="0.6 {half} 1" pos="{half} 0 0" xyaxes="0 0 1 0 1 0"/>
    <geom type="plane" size="{half} 0.6 1" pos="0 -{half} 0" xyaxes="1 0 0 0 0 -1"/>
    <geom type="plane" size="{half} 0.6 1" pos="0 {half} 0" xyaxes="1 0 0 0 0 1"/>
    <body>
      <joint name="x" axis="1 0 0" damping="2"/><joint name="y" axis="0 1 0" damping="2"/>
      <geom size="{agent}" mass="1" rgba="0 0 0 0"/>
      <camera name="eye" pos="0 0 0.1" fovy="80"/>
    </body>
    <body>
      <joint axis="1 0 0" damping="0.2"/><joint axis="0 1 0" damping="0.2"/>
      <geom name="ball" size="{ball}" mass="0.2" rgba="1 0 1 1"/>
    </body>
  </worldbody>
  <actuator><motor joint="x" gear="3"/><motor joint="y" gear="3"/></actuator>
</mujoco>
"""


class ArenaOptions(Settings):
    sensor: Literal["broad", "thin", "camera"] = "broad"
    """Rays that respond to the ball broadly or only on intersection, or egocentric 64×64
    images. With the camera, the actions are thrust and steering."""
    width: Annotated[float, Field(ge=2)] = 4.0
    """Side length in meters."""
    ball_at: Natural | None = 10_000
    """The step at which the ball appears, if ever."""
    episode_steps: Count = 250
    path_steps: Natural = 0
    """For path.csv, record the positions for this many steps after the ball appears."""
    render_mode: RenderMode = None


class Arena(gym.Env[np.ndarray, np.ndarray]):
    """A frictionless walled square without rewards. A step is 0.1 s.

    Episodes are truncated only for storage: a reset after truncation preserves the state, and
    any other reset reinitializes it. With rays, an observation is the agent's position and
    velocity, then the proximity of a wall in 16 directions, then that of the ball.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    heading: float
    steps_since_contact: int
    interactions: list[int]

    def __init__(self, **options: Any) -> None:
        import mujoco

        self.mujoco, self.options = mujoco, ArenaOptions(**options)
        width = self.options.width
        self.model = mujoco.MjModel.from_xml_string(
            _MODEL.format(width=width, half=width / 2, agent=AGENT_RADIUS, ball=BALL_RADIUS)
        )
        self.data = mujoco.MjData(self.model)
        self.camera = Camera(self.model, self.data, 0) if self.options.sensor == "camera" else None
        self.action_space = gym.spaces.Box(-1, 1, (2,))
        self.observation_space = (
            gym.spaces.Box(0, 255, (IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
            if self.camera
            else gym.spaces.Box(-np.inf, np.inf, (4 + 2 * RAY_COUNT,))
        )
        self.metadata = self.metadata | {"changing": bool(self.options.ball_at)}
        self.render_mode = self.options.render_mode
        self._initialize_state()

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if not self.truncated:
            self._initialize_state()
        self.load_state_dict(self.state_dict() | {"cut": False})  # Clears the warm start.
        return self._get_observation(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        force = np.clip(action, -1, 1)
        if self.camera:
            self.heading += MAX_TURN * float(force[1])
            force = force[0] * np.array([math.cos(self.heading), math.sin(self.heading)])
        self.data.ctrl[:] = force
        touched = self._step_physics()
        self.steps += 1
        if touched and self.steps_since_contact >= MIN_CONTACT_GAP:
            self.interactions.append(self._steps_since_ball)
        self.steps_since_contact = 0 if touched else self.steps_since_contact + 1
        self._apply_schedule()
        self.truncated = self.steps % self.options.episode_steps == 0
        info = {"episode_stats": {"interactions": len(self.interactions)}} if self.truncated else {}
        return self._get_observation(), 0.0, False, self.truncated, info

    def render(self) -> Any:
        """The arena from above, as uint8 [height, width, 3]."""
        if not self.render_mode:
            return None
        camera = self._video_camera
        camera.data.qpos[:], camera.model.geom("ball").rgba = (
            self.data.qpos,
            self.model.geom("ball").rgba,
        )
        self.mujoco.mj_forward(camera.model, camera.data)
        return camera.render()

    @cached_property
    def _video_camera(self) -> Camera:
        """It views a copy of the model, since the agent is invisible to its own camera."""
        model = copy(self.model)
        model.geom_rgba[model.body_geomadr[1]] = (0.9, 0.6, 0, 1)
        camera = Camera(model, self.mujoco.MjData(model), 0, FRAME_SIZE)
        view = camera.view
        view.type, view.elevation = self.mujoco.mjtCamera.mjCAMERA_FREE, -90
        view.distance = 1.4 * self.options.width
        return camera

    def get_tables(self) -> dict[str, dict[str, list[float]]]:
        """Steps count from the ball's appearance. `interactions` ends with the latest step."""
        if self._steps_since_ball < 0:
            return {}
        steps, total = [0, *self.interactions, self._steps_since_ball], len(self.interactions)
        path = np.reshape(self.path, (-1, 5)).T.tolist()
        return {
            "interactions": {"step": [*steps], "interactions": [*range(total + 1), total]},
            "path": dict(zip(("step", "x", "y", "ball_x", "ball_y"), path, strict=True)),
        }

    def state_dict(self) -> dict[str, Any]:
        """Stored checkpoints use these keys."""
        return {
            "steps": self.steps,
            "quiet": self.steps_since_contact,
            "heading": self.heading,
            "cut": self.truncated,
            "interactions": np.array(self.interactions, np.int64),
            "path": np.array(self.path),
            "qpos": self.data.qpos.copy(),
            "qvel": self.data.qvel.copy(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:], self.data.qvel[:] = state["qpos"], state["qvel"]
        self.steps, self.steps_since_contact = state["steps"], state["quiet"]
        self.heading, self.truncated = state["heading"], state["cut"]
        self.interactions, self.path = state["interactions"].tolist(), state["path"].tolist()
        self._update_ball_visibility()

    @property
    def _steps_since_ball(self) -> int:
        """Negative while there is no ball."""
        return -1 if self.options.ball_at is None else self.steps - self.options.ball_at

    def _initialize_state(self) -> None:
        self.data.qpos[:] = self.data.qvel[:] = 0
        self.steps, self.steps_since_contact = 0, MIN_CONTACT_GAP
        self.heading, self.truncated = 0.0, False
        self.interactions, self.path = [], []
        self._apply_schedule()

    def _apply_schedule(self) -> None:
        elapsed, positions = self._steps_since_ball, self.data.qpos
        if elapsed == 0:
            spawn_point = np.array([1, -1]) * self.options.width / 4
            is_occupied = math.dist(spawn_point, positions[:2]) < 0.6
            positions[2:] = -spawn_point if is_occupied else spawn_point
            self._update_ball_visibility()
        if 0 <= elapsed < self.options.path_steps and elapsed % PATH_INTERVAL == 0:
            self.path.append([elapsed, *positions.round(2).tolist()])

    def _update_ball_visibility(self) -> None:
        """Before `ball_at`, the ball is invisible and collides with nothing."""
        ball = self.model.geom("ball")
        ball.contype = ball.conaffinity = ball.rgba[3] = self._steps_since_ball >= 0

    def _step_physics(self) -> bool:
        """Advance the physics by a step, and return whether the agent touched the ball."""
        if self._steps_since_ball < 0:
            self.mujoco.mj_step(self.model, self.data, SUBSTEPS)
            return False
        touched, positions = False, self.data.qpos
        for _ in range(SUBSTEPS):
            self.mujoco.mj_step(self.model, self.data)
            x, y, ball_x, ball_y = positions.tolist()
            touched |= math.hypot(x - ball_x, y - ball_y) < AGENT_RADIUS + BALL_RADIUS
        return touched

    def _get_observation(self) -> np.ndarray:
        if not self.camera:
            half_width, thin = self.options.width / 2, self.options.sensor == "thin"
            return _cast_rays(
                self.data.qpos, self.data.qvel, half_width, self._steps_since_ball >= 0, thin
            )
        # A camera looks along its −z axis: rotate that to the horizontal, then to the heading.
        angles = [math.pi / 2, 0, self.heading - math.pi / 2]
        self.mujoco.mju_euler2Quat(self.model.cam_quat[0], angles, "XYZ")
        self.mujoco.mj_kinematics(self.model, self.data)
        self.mujoco.mj_camlight(self.model, self.data)
        return self.camera.render()


@njit(cache=True)
def _cast_rays(
    qpos: np.ndarray, qvel: np.ndarray, half_width: float, has_ball: bool, thin: bool
) -> np.ndarray:
    observation = np.zeros(4 + 2 * RAY_COUNT, np.float32)
    x, y, to_x, to_y = qpos[0], qpos[1], qpos[2] - qpos[0], qpos[3] - qpos[1]
    observation[0], observation[1], observation[2], observation[3] = x, y, qvel[0], qvel[1]
    distance = max(math.hypot(to_x, to_y), 1e-9)
    for ray in range(RAY_COUNT):
        dx, dy = math.cos(2 * math.pi * ray / RAY_COUNT), math.sin(2 * math.pi * ray / RAY_COUNT)
        wall_distance = min(
            (half_width - x * np.sign(dx)) / max(abs(dx), 1e-9),
            (half_width - y * np.sign(dy)) / max(abs(dy), 1e-9),
        )
        observation[4 + ray] = max(0, 1 - wall_distance / RAY_RANGE)
        projection = to_x * dx + to_y * dy
        half_chord_squared = BALL_RADIUS**2 - (distance**2 - projection**2)
        if has_ball and not thin:
            proximity = max(0, 1 - (distance - BALL_RADIUS) / (2 * RAY_RANGE))
            observation[4 + RAY_COUNT + ray] = proximity * math.exp(2 * (projection / distance - 1))
        elif has_ball and projection > 0 and half_chord_squared > 0:
            hit_distance = projection - math.sqrt(half_chord_squared)
            observation[4 + RAY_COUNT + ray] = max(0, 1 - hit_distance / RAY_RANGE)
    return observation


def register() -> None:
    gym.register("replaykit/Arena-v0", "replaykit.envs.arena:Arena", order_enforce=False)
