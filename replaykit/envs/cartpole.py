"""Many of Gymnasium's CartPoles stepped in one call, with bit for bit the same episodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from replaykit.kernels.jit import njit

_CONSTANT_NAMES = (
    *("gravity", "masspole", "total_mass", "length", "polemass_length", "force_mag", "tau"),
    *("x_threshold", "theta_threshold_radians"),
)


def is_plain_cartpole(env: Any) -> bool:
    """Whether `env` is what `gym.make` returns for CartPole, with the default rewards."""
    if type(env) is not TimeLimit or type(env.env) is not OrderEnforcing:
        return False
    inner: Any = env.env.env
    return type(inner) is CartPoleEnv and not (inner.render_mode or inner._sutton_barto_reward)


class CartPoleBatch:
    """Takes the steps of `envs` that end no episode, and leaves the others to Gymnasium."""

    reward = 1.0

    def __init__(self, envs: Sequence[Any]) -> None:
        self.envs = envs
        self.constants = np.array([getattr(envs[0].unwrapped, name) for name in _CONSTANT_NAMES])
        self.time_limits = np.array([env._max_episode_steps for env in envs])
        self.step_counts = np.zeros(len(envs), np.int64)
        self.states = np.zeros((len(envs), 4))

    def read_env(self, index: int) -> None:
        """Copy the state of an environment that Gymnasium has reset or stepped."""
        env = self.envs[index]
        self.states[index], self.step_counts[index] = env.unwrapped.state, env._elapsed_steps

    def write_env(self, index: int) -> None:
        """Copy the state back, before Gymnasium steps the environment."""
        env = self.envs[index]
        env.unwrapped.state = self.states[index].copy()
        env._elapsed_steps = int(self.step_counts[index])

    def step(self, actions: np.ndarray, active: np.ndarray, observations: np.ndarray) -> np.ndarray:
        """Step `active` environments into `observations` [n, 4], and return the mask of those."""
        angles = self.states[:, 2]  # NumPy's cos and sin, as in Gymnasium: Numba's may differ.
        inputs = actions, active, np.cos(angles), np.sin(angles), self.constants, self.time_limits
        return _integrate(*inputs, self.states, self.step_counts, observations)


@njit(cache=True)
def _integrate(
    actions: np.ndarray,
    active: np.ndarray,
    cosines: np.ndarray,
    sines: np.ndarray,
    constants: np.ndarray,
    time_limits: np.ndarray,
    states: np.ndarray,
    step_counts: np.ndarray,
    observations: np.ndarray,
) -> np.ndarray:
    """An Euler step of the dynamics of Barto et al. (1983)."""
    gravity, pole_mass, mass, length, moment, force, dt, max_position, max_angle = constants
    is_stepped = np.zeros(len(states), np.bool_)
    for i in range(len(states)):
        position, velocity, angle, angular_velocity = states[i]
        position, angle = position + dt * velocity, angle + dt * angular_velocity
        is_terminal = abs(position) > max_position or abs(angle) > max_angle
        is_last = is_terminal or step_counts[i] + 1 >= time_limits[i]
        if is_last or not active[i] or (actions[i] != 0 and actions[i] != 1):
            continue
        cos, sin = cosines[i], sines[i]
        centrifugal_force = moment * (angular_velocity * angular_velocity) * sin
        push = ((force if actions[i] else -force) + centrifugal_force) / mass
        inertia = length * (4 / 3 - pole_mass * (cos * cos) / mass)
        angular_acceleration = (gravity * sin - cos * push) / inertia
        velocity += dt * (push - moment * angular_acceleration * cos / mass)
        angular_velocity += dt * angular_acceleration
        for column, value in enumerate((position, velocity, angle, angular_velocity)):
            states[i, column] = observations[i, column] = value
        step_counts[i] += 1
        is_stepped[i] = True
    return is_stepped
