"""Loading a finished run's policy. No code from the store is imported or run."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from replaykit.agents import list_agents
from replaykit.api.status import open_store
from replaykit.core.code import iter_subclasses
from replaykit.core.registry import load_file
from replaykit.core.rng import BatchedRNG
from replaykit.core.settings import Settings
from replaykit.envs.make import Env, register_envs
from replaykit.envs.migrations import upgrade_version_1_settings
from replaykit.envs.observations import to_record
from replaykit.envs.pack import ActionMap, Step
from replaykit.envs.rendering import validate_render_mode
from replaykit.envs.wrappers import STATE_PREFIX, load_wrapper_state, set_statistics_updates
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.sweep.code_version import UNKNOWN_VERSION
from replaykit.sweep.store import is_complete
from replaykit.sweep.study import Study
from replaykit.training.agent import Observer
from replaykit.training.settings import AgentSettings


class TrainedPolicy:
    """Acts as the run did in evaluation, on observations from `make_env()`."""

    def __init__(
        self, settings: AgentSettings, arrays: Mapping[str, np.ndarray], seed: int
    ) -> None:
        self.settings = settings
        self._wrapper_state = {k: v for k, v in arrays.items() if k.startswith(STATE_PREFIX)}
        weights = {
            name: torch.as_tensor(array)
            for name, array in arrays.items()
            if name not in self._wrapper_state
        }
        agent = settings.build_agent([settings], [seed], torch.device("cpu"))
        try:
            agent.policy_network.load_state_dict(weights)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise UsageError(f"the stored weights do not fit {settings!r}: {reason}") from None
        self._policy = agent.make_evaluation_policy(BatchedRNG([seed], "evaluation actions"))
        self._previous: tuple[np.ndarray, np.ndarray] | None = None
        with self.make_env() as env:
            self._actions = ActionMap(env.action_space)

    def make_env(self, render_mode: str | None = None) -> Env:
        """The run's evaluation environment, with its wrappers in their final state."""
        settings = self.settings
        if render_mode:
            with settings.make_env(evaluation=True) as env:
                validate_render_mode(env, settings.env, render_mode)
            settings = settings.replace(**{"env_options.render_mode": render_mode})
        env = settings.make_env(evaluation=True)
        if self._wrapper_state:
            load_wrapper_state(env, self._wrapper_state)
        else:  # Format 1 stored no statistics, and estimated them during evaluation.
            set_statistics_updates(env, enabled=True)
        return env

    def __call__(self, observation: Any, reward: float = 0.0, *, first: bool = False) -> Any:
        """The action. An agent with memory needs the last reward, and `first` after a reset."""
        dtype = self.settings.get_spaces().observation.dtype
        batch = np.array(to_record(observation, dtype), dtype)[None, None]
        is_first = np.array([[first]])
        if self._previous and isinstance(self._policy, Observer):
            step = Step(*self._previous, np.array([[reward]]), batch, is_first, is_first)
            self._policy.observe(step)
        self._previous = batch, self._policy(batch, is_first)
        return self._actions(self._previous[1][0])[0]


def load_policy(
    run_id: str, out: str | Path = ".", *, seed: int = 0, study: str | Path | None = None
) -> TrainedPolicy:
    """The final policy of the run `run_id` in `out`/runs, acting with the random `seed`.

    If the run used classes or functions of your own, import them first, or give the Python file
    that defines them as `study`.
    """
    store = open_store(out)
    if run_id not in (stored_ids := store.list_run_ids()):
        raise make_unknown_name_error("run", run_id, stored_ids)
    record, path = store.read_record(run_id), store.get_policy_path(run_id)
    if not (is_complete(record) and record.get("has_policy", True) and path.exists()):
        raise UsageError(f"{run_id} has no policy: it failed, or is not the run of an agent")
    list_agents()  # These two calls define the library's settings classes.
    register_envs()
    if study is not None:
        _load_definitions(Path(study))
    saved = {key: v for key, v in record["settings"].items() if key not in ("replay", "probes")}
    saved["env"] = saved["env"].rpartition(":")[2]  # `module:id` would import the module.
    if record["format"] == 1 or record.get("resumed_from") == UNKNOWN_VERSION:
        saved = upgrade_version_1_settings(saved)
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return TrainedPolicy(deserialize_settings(saved), dict(arrays), seed)
    except UsageError as error:
        if saved["env"] in gym.registry:
            raise
        raise UsageError(
            f"the run's environment {saved['env']} is not registered: import its module first, "
            f"or give its file as `study` ({error})"
        ) from None


def _load_definitions(path: Path) -> None:
    """Execute the file `path`, and create its studies' settings, which registers their lambdas."""
    for value in list(vars(load_file(path)).values()):
        for experiments in value.scales.values() if isinstance(value, Study) else ():
            for experiment in experiments:
                list(replace(experiment, seeds=[0]).create_runs())


def deserialize_settings(value: Any) -> Any:
    """Settings from their JSON form, using only classes that are already defined.

    A setting that its class no longer has is dropped, with a warning.
    """
    if isinstance(value, list):
        return tuple(map(deserialize_settings, value))
    if not isinstance(value, dict):
        return value
    if "kind" not in value:
        return {name: deserialize_settings(item) for name, item in value.items()}
    classes = {cls.__name__: cls for cls in iter_subclasses(Settings)}
    if (kind := value["kind"]) not in classes:
        raise UsageError(
            f"the run used the class {kind}: import it first, or give its file as `study`"
        )
    fields = classes[kind].fields
    if removed := [f"{k}={v!r}" for k, v in value.items() if k != "kind" and k not in fields]:
        message = f"ignoring stored settings that {kind} no longer has: {', '.join(removed)}"
        warnings.warn(message, stacklevel=3)
    return classes[kind](**{k: deserialize_settings(v) for k, v in value.items() if k in fields})
