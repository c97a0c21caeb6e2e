"""A user's `torch.nn.Module` as a setting: how it is seeded, validated and measured."""

import random
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
from pydantic import BeforeValidator
from torch import Tensor, nn

from replaykit.core.code import Code, to_code
from replaykit.core.rng import BatchedRNG
from replaykit.errors import UsageError
from replaykit.networks.stacked_module import StackedModule
from replaykit.training.global_rng import GlobalRNG
from replaykit.training.shared_weights import find_shared_weights

type Shape = tuple[int, ...]

_TRIAL_BATCH_SIZE = 7


def _to_module_factory(value: Any) -> Code | None:
    if isinstance(value, nn.Module):
        raise UsageError(
            f"got an instance of {type(value).__name__}, whose weights all runs would share: "
            "pass the class, or a functools.partial of it"
        )
    return None if value is None else to_code(value, nn.Module)


type ModuleFactory = Annotated[Code | None, BeforeValidator(_to_module_factory)]
"""A subclass of `torch.nn.Module`, or a function that returns an instance of one."""


class ModuleProperties(NamedTuple):
    """What a trial of a `CustomModule` has shown."""

    parameter_count: int
    output_size: int
    uses_global_rng: bool
    """The forward pass samples random numbers, as dropout does."""


class CustomModule(NamedTuple):
    """`factory(*arguments)` maps inputs [batch, *input_shape] to outputs [batch, output_size]."""

    factory: Code
    arguments: tuple[Any, ...]
    input_shape: Shape | Mapping[str, Shape]
    output_size: int | None = None
    """None if the module may choose it."""

    def __repr__(self) -> str:
        return f"{self.factory!r}({', '.join(map(repr, self.arguments))})"

    def __hash__(self) -> int:
        return hash(repr(self))

    def build(self, rng: BatchedRNG) -> StackedModule:
        """One member for each generator of `rng`, which seeds its initialization."""
        seeds = [int(generator.integers(2**32)) for generator in rng.generators]
        return StackedModule([self._create_member(seed) for seed in seeds])

    def get_properties(self) -> ModuleProperties:
        """Raises a UsageError if the module cannot be trained, or restored from its state."""
        # The original callable is in the key because a notebook may redefine a class.
        return _try_module(self, self.factory.original)

    def create_input(self, *leading_shape: int) -> Any:
        """Arbitrary inputs in [0, 1)."""
        generator = torch.Generator().manual_seed(0)

        def create_tensor(shape: Shape) -> Tensor:
            return torch.rand(*leading_shape, *shape, generator=generator)

        if isinstance(self.input_shape, Mapping):
            return {name: create_tensor(shape) for name, shape in self.input_shape.items()}
        return create_tensor(self.input_shape)

    def _create_member(self, seed: int) -> nn.Module:
        with GlobalRNG(torch.device("cpu")).fork([seed]):
            module = self.factory(*self.arguments)
            if not isinstance(module, nn.Module):
                raise TypeError(f"expected a torch.nn.Module, got a {type(module).__name__}")
            if any(map(nn.parameter.is_lazy, module.parameters())):
                module.eval()(self.create_input(_TRIAL_BATCH_SIZE))
        return module


@lru_cache
def _try_module(custom: CustomModule, original_factory: Callable[..., Any]) -> ModuleProperties:
    global_rng, x = GlobalRNG(torch.device("cpu")), custom.create_input(1, _TRIAL_BATCH_SIZE)

    def sample_global_generators() -> tuple[float, ...]:
        return random.random(), np.random.random(), torch.rand(()).item()  # noqa: NPY002

    with global_rng.fork([0]):
        first_samples = sample_global_generators()

    def run_forward(network: nn.Module, *, is_training: bool) -> tuple[Tensor, bool]:
        with global_rng.fork([0]), torch.set_grad_enabled(is_training):
            return network(x)[0], sample_global_generators() != first_samples

    def create_and_call_member() -> None:
        with global_rng.fork([0]):
            custom._create_member(0).eval()(custom.create_input(_TRIAL_BATCH_SIZE))

    try:
        shared_weights = find_shared_weights(create_and_call_member)
        network, other = (custom.build(BatchedRNG([seed], "trial")) for seed in range(2))
        other.load_state_dict(network.state_dict())
        output, samples_in_evaluation = run_forward(network, is_training=False)
        restored_output, _ = run_forward(other, is_training=False)
        training_output, samples_in_training = run_forward(network, is_training=True)
    except Exception as error:  # A user's module may raise any type.
        raise UsageError(
            f"{custom!r} failed on a batch of inputs of shape {custom.input_shape}: "
            f"{type(error).__name__}: {error}"
        ) from error
    if shared_weights:
        shape = max(list(weight.shape) for weight in shared_weights)
        raise UsageError(
            f"{custom!r} uses weights of shape {shape} that were created outside it, as at import "
            "time, so all runs would share them and no seed would determine them: create or load "
            "them in its __init__"
        )
    expected_shape = (_TRIAL_BATCH_SIZE, custom.output_size or output.shape[-1])
    if output.shape != expected_shape or output.dtype != torch.float32:
        raise UsageError(
            f"{custom!r} must return float32 [batch, {custom.output_size or 'features'}], but "
            f"returned {output.dtype} {list(output.shape)} for a batch of {_TRIAL_BATCH_SIZE}"
        )
    if custom.output_size and not training_output.requires_grad:
        raise UsageError(f"the output of {custom!r} depends on no trainable parameter")
    if not torch.allclose(output, restored_output, equal_nan=True):
        raise UsageError(
            f"{custom!r} has random values outside its state_dict, which runs would share and a "
            "saved policy would lack: store them with register_buffer"
        )
    return ModuleProperties(
        sum(parameter.numel() for parameter in network.parameters()),
        output.shape[1],
        samples_in_training or samples_in_evaluation,
    )
