"""Atari games under DQN's protocol (Mnih et al., 2015), from pixels or from RAM."""

import math
import re
from dataclasses import replace
from functools import cache, cached_property
from typing import Annotated, Any, Literal

import cv2
import gymnasium as gym
import numpy as np
from ale_py import Action, ALEInterface, AtariEnv, LoggerMode, roms
from gymnasium.envs.registration import EnvSpec
from pydantic import AfterValidator

from replaykit.core.settings import Count, Fraction, Natural, Settings
from replaykit.errors import UsageError, make_unknown_name_error

FRAME_STACK = 4
FRAME_SIZE = 84
RAM_BYTES = 128
FULL_ACTION_COUNT = 18

_GAMES_BY_ACTION_COUNT = {
    3: "freeway skiing",
    4: "atlantis breakout",
    5: "surround",
    6: "bowling demon_attack name_this_game pong qbert space_invaders up_n_down",
    7: "assault",
    8: "gopher phoenix tutankham",
    9: "asterix beam_rider crazy_climber enduro ms_pacman video_pinball",
    10: "amidar time_pilot wizard_of_wor",
    14: "asteroids kung_fu_master",
    18: "alien bank_heist battle_zone berzerk boxing centipede chopper_command defender "
    "double_dunk fishing_derby frostbite gravitar hero ice_hockey jamesbond kangaroo krull "
    "montezuma_revenge pitfall private_eye riverraid road_runner robotank seaquest solaris "
    "star_gunner tennis venture yars_revenge zaxxon",
}
MINIMAL_ACTION_COUNTS = {
    game: count for count, games in _GAMES_BY_ACTION_COUNT.items() for game in games.split()
}
"""For the standard 57 games, so that planning loads no ROM. Other games query the emulator."""

_ALE_ENTRY_POINT = "ale_py.env:AtariEnv"
_PROTOCOL_ENTRY_POINT = "replaykit.envs.atari:make_ale_env"
_OPTIONS_BY_ALE_KEYWORD = {
    "repeat_action_probability": "sticky_actions",
    "max_num_frames_per_episode": "max_frames",
}
_UNPROCESSED_ONLY_OPTIONS = {
    "obs_type": "rgb",
    "continuous": True,
    "sound_obs": True,
    "render_mode": "human",
}
"""Values of ale-py's keywords that the protocol has no equivalent for."""


def _validate_frameskip(value: int | tuple[int, int]) -> int | tuple[int, int]:
    if isinstance(value, tuple) and value[0] >= value[1]:
        raise ValueError("a range (low, high) excludes high, so it needs low < high")
    return value


class AtariOptions(Settings):
    sticky_actions: Fraction = 0.0
    """The probability, at each frame, that the previous frame's action is repeated."""
    max_noops: Natural = 30
    max_frames: Count | None = 108_000
    full_action_space: bool = False
    life_loss_terminal: bool = False
    frameskip: Annotated[Count | tuple[Count, Count], AfterValidator(_validate_frameskip)] = 4
    """Frames per action, or a range [low, high) to sample that number from."""
    mode: Natural | None = None
    difficulty: Natural | None = None
    render_mode: Literal["rgb_array"] | None = None
    # Accepted, so that a complete set of ale-py's default keywords works.
    continuous: Literal[False] = False
    continuous_action_threshold: float = 0.5
    sound_obs: Literal[False] = False


class Atari(gym.Env[np.ndarray, Any]):
    """An episode is a full game with unclipped rewards. `options` are those of `AtariOptions`.

    Pixel observations are zero-padded stacks of four 84×84 grayscale frames, each the maximum
    of an action's last two screens. With `life_loss_terminal`, `info["terminal"]` marks a lost
    life while the game continues. An episode is a function of its seed and actions.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    def __init__(
        self, game: str, obs_type: Literal["pixels", "grayscale", "ram"] = "pixels", **options: Any
    ) -> None:
        if obs_type not in (obs_types := ("pixels", "grayscale", "ram")):
            raise make_unknown_name_error("obs_type", obs_type, obs_types)
        if game not in roms.get_all_rom_ids():
            raise make_unknown_name_error("Atari game", game, roms.get_all_rom_ids())
        self.game, self.use_pixels = game, obs_type != "ram"
        self.options = AtariOptions(**_rename_ale_keywords(options))
        self.life_loss_terminal = self.options.life_loss_terminal  # Rainbow overrides this.
        self.render_mode = self.options.render_mode

        if self.options.full_action_space:
            action_count = FULL_ACTION_COUNT
        else:
            action_count = MINIMAL_ACTION_COUNTS.get(game) or len(self.ale.getMinimalActionSet())
        if (self.options.mode, self.options.difficulty) != (None, None):
            _ = self.ale  # Only the emulator can validate these.
        self.action_space = gym.spaces.Discrete(action_count)
        shape = (FRAME_STACK, FRAME_SIZE, FRAME_SIZE) if self.use_pixels else (RAM_BYTES,)
        self.observation_space = gym.spaces.Box(0, 255, shape, np.uint8)
        self.metadata = self.metadata | {"frame_stack": FRAME_STACK if self.use_pixels else 1}

    @cached_property
    def ale(self) -> ALEInterface:
        """The emulator, created on first use: loading a ROM takes as long as 200 steps."""
        ALEInterface.setLoggerMode(LoggerMode.Error)
        ale, options = ALEInterface(), self.options
        # The emulator's sticky actions do not survive a restore, so `step` implements them.
        ale.setFloat("repeat_action_probability", 0.0)
        ale.setInt("random_seed", 0)
        ale.loadROM(str(roms.get_rom_path(self.game)))
        for name, value, available, set_value in (
            ("mode", options.mode, ale.getAvailableModes(), ale.setMode),
            ("difficulty", options.difficulty, ale.getAvailableDifficulties(), ale.setDifficulty),
        ):
            if value is not None:
                if value not in available:
                    raise UsageError(f"{name}={value}: {self.game} has only {available}")
                set_value(value)
        self._initial_state = ale.cloneState(include_rng=True)
        self._actions = (
            ale.getLegalActionSet() if options.full_action_space else ale.getMinimalActionSet()
        )
        self._screens = np.zeros((2, *ale.getScreenDims()), np.uint8)
        return ale

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self.ale.restoreState(self._initial_state)
        self.ale.reset_game()
        max_noops = self.options.max_noops
        for _ in range(self.np_random.integers(1, max_noops + 1) if max_noops else 0):
            self.ale.act(Action.NOOP)
            if self.ale.game_over():
                self.ale.reset_game()
        self._last_action, self._lives = Action.NOOP, self.ale.lives()
        self._stack = np.zeros((FRAME_STACK, FRAME_SIZE, FRAME_SIZE), np.uint8)
        self._screens[:] = self.ale.getScreenGrayscale()
        return self._get_observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        options, reward = self.options, 0.0
        frame_count, repeat_probability = options.frameskip, options.sticky_actions
        if isinstance(frame_count, tuple):
            frame_count = int(self.np_random.integers(*frame_count))
        for frame in range(frame_count):
            if not (repeat_probability and self.np_random.random() < repeat_probability):
                self._last_action = self._actions[action]
            reward += self.ale.act(self._last_action)
            if self.use_pixels and frame >= frame_count - 2:
                self.ale.getScreenGrayscale(self._screens[frame % 2])
        if frame_count == 1:  # There is no second screen to pool with.
            self._screens[1] = self._screens[0]
        lives = self.ale.lives()
        info = {"terminal": True} if self.life_loss_terminal and lives < self._lives else {}
        self._lives = lives
        truncated = self.ale.getEpisodeFrameNumber() >= (options.max_frames or math.inf)
        return self._get_observation(), reward, self.ale.game_over(), truncated, info

    def render(self) -> Any:
        """With `render_mode="rgb_array"`, the screen as uint8 [height, width, 3]."""
        return self.ale.getScreenRGB() if self.render_mode else None

    def _get_observation(self) -> np.ndarray:
        if not self.use_pixels:
            return self.ale.getRAM()
        pooled = np.maximum(*self._screens)
        frame = cv2.resize(pooled, (FRAME_SIZE, FRAME_SIZE), interpolation=cv2.INTER_AREA)
        self._stack = np.concatenate([self._stack[1:], frame[None]])
        return self._stack


def _rename_ale_keywords(options: dict[str, Any]) -> dict[str, Any]:
    for keyword, name in _OPTIONS_BY_ALE_KEYWORD.items():
        if keyword in options and name in options:
            raise UsageError(f"{keyword} and {name} are the same option: give only one")
    return {_OPTIONS_BY_ALE_KEYWORD.get(name, name): value for name, value in options.items()}


def make_ale_env(
    ale_kwargs: dict[str, Any], atari_protocol: bool = True, **options: Any
) -> gym.Env[Any, Any]:
    """The environment for one of ale-py's ids, which is registered with `ale_kwargs`.

    The protocol takes only the game and the sticky-action probability from the id. Without
    `atari_protocol`, this is ale-py's unprocessed environment.
    """
    if not atari_protocol:
        return AtariEnv(**ale_kwargs | options)
    for name, value in _UNPROCESSED_ONLY_OPTIONS.items():
        if options.get(name) == value:
            raise UsageError(
                f"{name}={value!r} is outside the Atari protocol: set "
                "env_options.atari_protocol=false to use ale-py's unprocessed environment"
            )
    sticky_actions = ale_kwargs["repeat_action_probability"]
    defaults = {"game": ale_kwargs["game"], "sticky_actions": sticky_actions}
    return Atari(**defaults | _rename_ale_keywords(options))


def apply_protocol(spec: EnvSpec) -> EnvSpec:
    """`spec` with the protocol if ale-py registered it, and unchanged otherwise."""
    if spec.entry_point != _ALE_ENTRY_POINT:
        return spec
    name = spec.kwargs.get("game", "").title().replace("_", "")
    if not re.fullmatch(rf"ALE/{name}-v5|{name}(NoFrameskip)?-v[04]", spec.id):
        return spec  # A user's registration of ale-py's class.
    kwargs = {"ale_kwargs": spec.kwargs}
    return replace(spec, entry_point=_PROTOCOL_ENTRY_POINT, kwargs=kwargs, order_enforce=False)


def is_pre_v5_spec(spec: EnvSpec) -> bool:
    """Whether `spec` is one of ale-py's v0 and v4 registrations, with or without the protocol."""
    return apply_protocol(spec).entry_point == _PROTOCOL_ENTRY_POINT and spec.namespace != "ALE"


@cache
def register() -> None:
    """Add replaykit/<Game>-ram-v0 and replaykit/<Game>-pixels-v0 for each game of ale-py."""
    for spec in [spec for spec in gym.registry.values() if spec.namespace == "ALE"]:
        for obs_type in ("ram", "pixels"):
            gym.register(
                f"replaykit/{spec.name}-{obs_type}-v0",
                "replaykit.envs.atari:Atari",
                kwargs={"game": spec.kwargs["game"], "obs_type": obs_type},
                order_enforce=False,
            )
