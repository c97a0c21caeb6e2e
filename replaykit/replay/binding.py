"""Creates the stateful copies of a method's components for the runs of a pack."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from typing import Final

import numpy as np

from replaykit.core.checkpoint import Stateful
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.errors import UsageError
from replaykit.replay.components import Component
from replaykit.replay.view import ReplayState, ReplayView


class BoundComponent[C: Component](Stateful):
    """A started copy of a component, with its view of the runs that use it."""

    checkpoint_exclude = ("view",)

    def __init__(self, component: C, view: ReplayView) -> None:
        self.component: Final = component
        self.view, self.rng = view, view.random
        component.start(view)

    def get_metrics(self, position: int) -> dict[str, float]:
        """The component's metrics for the run at `position` in its view."""
        metrics, run_count = {}, len(self.view.runs)
        for name, value in self.component.metrics(self.view).items():
            array = np.asarray(value)
            is_numeric = array.dtype.kind in "biuf"
            if not is_numeric or array.shape not in ((), (run_count,), (run_count, 1)):
                raise UsageError(
                    f"{type(self.component).__name__}.metrics()[{name!r}] must be one number per "
                    f"run, not {array.dtype}{list(array.shape)}: give each element its own name"
                )
            metrics[name] = float(array.flat[position if array.ndim else 0])
        return metrics


def bind_components[C: Component](
    components_per_run: Sequence[Sequence[C]], state: ReplayState, seeds: Sequence[Seed], role: str
) -> list[BoundComponent[C]]:
    """One copy per run, or one for all runs whose stacked components have equal scalar settings.

    `role` and the class name seed each copy's generators.
    """
    groups: dict[tuple[str, object], dict[int, C]] = defaultdict(dict)
    for run, components in enumerate(components_per_run):
        class_counts: Counter[str] = Counter()
        for component in components:
            class_counts[class_name := type(component).__name__] += 1
            state.learner.validate_queries(class_name, component.needs, run)
            purpose = f"{role} {class_name} {class_counts[class_name]}"
            groups[purpose, _get_stack_key(component) if component.stacked else run][run] = (
                component
            )

    bound_components = []
    for (purpose, _), members in groups.items():
        component = _copy_component(next(iter(members.values())))
        for name in _get_per_run_fields(component):
            column = np.array([[getattr(member, name)] for member in members.values()])
            setattr(component, name, column)
        rng = BatchedRNG([seeds[run] for run in members], purpose)
        view = ReplayView(state, np.array(list(members)), component.stacked, rng, component.needs)
        bound_components.append(BoundComponent(component, view))
    return bound_components


def bind_in_order[C: Component](
    components_per_run: Sequence[Sequence[C]], state: ReplayState, seeds: Sequence[Seed], role: str
) -> list[BoundComponent[C]]:
    """`bind_components`, for components that do not commute: each run's keep their order."""
    return [
        bound
        for index in range(max(map(len, components_per_run)))
        for bound in bind_components(
            [components[index : index + 1] for components in components_per_run],
            state,
            seeds,
            f"{role} {index}",
        )
    ]


def _get_per_run_fields(component: Component) -> set[str]:
    """The settings in which the runs that share a stacked `component` may differ."""
    float_fields = {name for name, value in component.values().items() if isinstance(value, float)}
    return float_fields - component.scalar_fields if component.stacked else set()


def _get_stack_key(component: Component) -> tuple[type, str]:
    excluded = _get_per_run_fields(component)
    values = {name: value for name, value in component.values().items() if name not in excluded}
    return type(component), repr(values)


def _copy_component[C: Component](component: C) -> C:
    """A deep copy that also gets its own copies of mutable class attributes."""
    duplicate, cls = copy.deepcopy(component), type(component)
    for name in set(dir(cls)) - set(dir(Component)) - vars(duplicate).keys():
        if isinstance(value := getattr(cls, name), list | dict | set | deque | np.ndarray):
            setattr(duplicate, name, copy.deepcopy(value))
    return duplicate
