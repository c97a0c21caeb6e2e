"""A suite: a study whose baselines' results ship, so that a new method trains only itself."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from replaykit.core import registry
from replaykit.core.jobs import RunSettings
from replaykit.errors import UsageError, make_unknown_name_error
from replaykit.report.scores import UNSCORED_KEY
from replaykit.sweep.record import collect_defaults
from replaykit.sweep.study import Experiment, Study

type Methods = Mapping[str, Mapping[str, Any]]
"""Label -> the settings that the method changes."""

SCALE = "desk"
REFERENCE_METHOD = "uniform"
CHECK_EXPERIMENT = "check"
CHECK_SEEDS = range(3)
_CHECK_CAPACITY = 128
_CHECK_SETTINGS = {
    "steps": 256,
    "warmup_steps": 64,
    "updates_per_step": 1 / 16,
    "log_every": 64,
    "eval_episodes": 1,
}
"""Twelve updates, too few to amplify rounding, in a run that ends episodes and fills its replay."""
_SUITE_DIRECTORY = registry.DATA_ROOT / "studies" / "suites"


class SuiteTask(NamedTuple):
    """Scores are normalized so that `random_return` is 0 and `reference_return` is 1."""

    env: str
    time_limit: int
    random_return: float
    reference_return: float


class Suite(Study):
    """`agent` on each of `tasks`, with each of `baselines`. One of those is named `uniform`."""

    results_directory: Path
    """Where the baselines' results are. `load_suite` sets it."""

    def __init__(
        self,
        name: str,
        agent: RunSettings,
        tasks: Mapping[str, SuiteTask],
        baselines: Methods,
        seeds: Sequence[int],
        *,
        title: str = "",
    ) -> None:
        if REFERENCE_METHOD not in baselines:
            raise UsageError(f"the suite {name} needs a baseline named {REFERENCE_METHOD!r}")
        self.tasks, self.baselines = tasks, baselines
        task_axis = {
            label: {"env": task.env, "env_options": {"max_episode_steps": task.time_limit}}
            for label, task in tasks.items()
        }
        self.experiment = Experiment(agent, baselines, {"task": task_axis}, seeds)
        self.check_experiment = replace(
            self.experiment,
            base=agent.replace(capacity=_CHECK_CAPACITY),
            methods={label: _scale_capacity(agent, c) for label, c in baselines.items()},
            seeds=CHECK_SEEDS,
            name=CHECK_EXPERIMENT,
            overrides=_get_check_settings(agent),
        )
        super().__init__(name, desk=[self.experiment, self.check_experiment], title=title)

    def get_bounds(self) -> dict[str, tuple[float, float]]:
        """Task -> the returns that are normalized to 0 and 1."""
        tasks = self.tasks.items()
        return {label: (task.random_return, task.reference_return) for label, task in tasks}

    def get_metadata(self) -> dict[str, Any]:
        defaults: dict[str, dict[str, Any]] = {}
        for run in replace(self.experiment, seeds=[0]).create_runs():
            defaults |= collect_defaults(run.settings)
        details = {"title": self.title, "bounds": self.get_bounds(), "defaults": defaults}
        return super().get_metadata() | details | {UNSCORED_KEY: [CHECK_EXPERIMENT]}


def _get_check_settings(agent: Any) -> dict[str, Any]:
    """The settings that shorten the runs of `agent`."""
    # Rounding changes every continuous action, and 40 steps of HalfCheetah amplify it 10⁵ times.
    time_limit = 40 if agent.actions == "discrete" else 6
    target = {"target_period": 4} if hasattr(agent, "target_period") else {}
    return _CHECK_SETTINGS | target | {"env_options.max_episode_steps": time_limit}


def _scale_capacity(agent: Any, changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """`changes`, with any `capacity` reduced for the short runs as that of `agent` is."""
    if "capacity" not in changes:
        return changes
    return {**changes, "capacity": -(-changes["capacity"] * _CHECK_CAPACITY // agent.capacity)}


def list_suite_names() -> list[str]:
    """The names of the built-in suites, sorted."""
    return sorted(path.stem for path in _SUITE_DIRECTORY.glob("*.py"))


def load_suite(target: str | Path, output_directory: Path | None = None) -> Suite:
    """A built-in suite, or the `SUITE` of a file.

    Its results are those in `output_directory`, if any; else the shipped ones, or beside the file.
    """
    if str(target).endswith(".py"):
        path, root = Path(target), Path(target).parent
    elif target in list_suite_names():
        path, root = _SUITE_DIRECTORY / f"{target}.py", registry.DATA_ROOT
    else:
        raise make_unknown_name_error("suite", str(target), list_suite_names())
    suite = getattr(registry.load_file(path), "SUITE", None)
    if not isinstance(suite, Suite):
        raise UsageError(f"{target} must define SUITE = Suite(...)")
    relative_path = Path("results", suite.name, SCALE)
    if output_directory and (output_directory / relative_path / "runs.csv").exists():
        root = output_directory
    suite.results_directory = root / relative_path
    return suite
