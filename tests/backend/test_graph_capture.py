import random
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn

from replaykit import UsageError
from replaykit.backend.graph_capture import MAX_CACHED_GRAPHS, CapturedFunction, call_on_host
from replaykit.core.checkpoint import Stateful
from replaykit.core.execution_mode import use_eager_mode
from replaykit.core.rng import BatchedRNG
from replaykit.networks.optimizer import Adam, minimize_loss
from replaykit.replay import Batch

CPU = torch.device("cpu")


class Owner:
    capture = True


def capture(function):
    return CapturedFunction(function, CPU, Owner())


def make_floats(*values):
    return np.array(values, np.float32)


def test_python_runs_once_per_shape_and_kernels_at_every_call():
    calls, total = [], torch.zeros(())

    def accumulate(x):
        calls.append(len(x))
        return total.add_((x * 2).sum()) * 1

    captured = capture(accumulate)
    results = [captured(make_floats(*x)) for x in ([1], [2], [1, 1], [3], [2, 2])]
    assert results == [2, 6, 10, 16, 24]
    assert calls == [1, 2]


def test_graph_cache_is_bounded():
    captured = capture(torch.sum)
    assert [captured(np.ones(n)) for n in (*range(1, 50), 1)] == [*range(1, 50), 1]
    assert len(captured._graphs) == MAX_CACHED_GRAPHS


def test_host_call_between_forward_and_backward_receives_current_values():
    weight, received = torch.ones(2, requires_grad=True), []

    def compute_weights(batch, output):
        received.append((batch, output))
        return output + 1

    def compute_gradient(batch):
        output = weight * batch.reward
        loss = (output * call_on_host(CPU, compute_weights, batch, output)).sum()
        return torch.autograd.grad(loss, weight)

    captured = capture(compute_gradient)
    batches = [Batch(reward=make_floats(i, 2)) for i in range(3)]
    # The gradient is x (x + 1), since none flows through the host.
    assert [captured(batch)[0].tolist() for batch in batches] == [[0, 6], [2, 6], [6, 6]]
    assert [batch for batch, _ in received] == batches
    assert [output[0] for _, output in received] == [0, 1, 2]


def test_memory_reuse_preserves_a_temporary_that_a_view_still_needs():
    def double_repeatedly(x):
        view = (x + 1)[1:]
        for _ in range(20):
            x = x * 2
        return x[1:] + view

    captured = capture(double_repeatedly)
    for value in (1, 2):
        assert captured(make_floats(0, value)) == value * 2**20 + value + 1
    ((segment,),) = (graph.segments for graph in captured._graphs.values())
    assert len({call.args[-1].ctypes.data for call in segment.args[0]}) == 4


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * x.sum().item(),
        lambda x: x if x.sum() > 0 else -x,
        lambda x: x[x > 0],
        lambda x: x * x.tolist()[0],
        lambda x: x.numpy(),
        lambda x: np.square(x),
        lambda x: x + torch.from_numpy(make_floats(1)),
        lambda x: x + torch.tensor(make_floats(1)),
        lambda x: x + torch.as_tensor(make_floats(1)),
        lambda x: torch.distributions.Normal(x, 1.0).sample(),
    ],
)
def test_operation_that_would_freeze_is_refused_and_torch_is_restored(function):
    with pytest.raises(UsageError, match="use call_on_host"):
        capture(function)(make_floats(1))
    assert torch.from_numpy(make_floats(1)).tolist() == [1]


def test_host_call_cannot_change_its_shape():
    sizes = iter([2, 1])
    captured = capture(lambda: call_on_host(CPU, lambda: np.ones(next(sizes))) * 2)
    captured()
    with pytest.raises(UsageError, match=r"\[\(1,\)\], not \[\(2,\)\]"):
        captured()


class Regression:
    """Adam moves the weight by the learning rate at each step, as its gradient is constant."""

    capture = True

    def __init__(self):
        self.python_calls = count()
        self.reset(1.0)
        self.train = CapturedFunction(self._train_step, CPU, self)

    def reset(self, weight):
        self.network = nn.Sequential(nn.Linear(1, 1, bias=False))
        nn.init.constant_(self.network[0].weight, weight)
        self.optimizer = Adam(self.network.parameters(), 0.25)

    def _train_step(self, x):
        next(self.python_calls)
        output = self.network(x).sum()
        minimize_loss(self.optimizer, output)
        return output

    def run_steps(self, step_count):
        return pytest.approx(
            [float(self.train(make_floats(1))) for _ in range(step_count)], abs=1e-5
        )


def replace_parameter(model):
    model.network[0].weight = model.optimizer.parameters[0] = nn.Parameter(torch.full((1, 1), 9.0))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda model: model.reset(9.0), [9, 8.75, 8.5]),
        (replace_parameter, [9, 8.75, 8.5]),
        (lambda m: setattr(m.network[0].weight, "data", torch.full((1, 1), 9.0)), [9, 8.75, 8.5]),
        (lambda model: setattr(model.optimizer, "learning_rate", 0.0), [0.5, 0.5, 0.5]),
        (lambda m: setattr(m, "optimizer", Adam(m.network.parameters(), 1.0)), [0.5, -0.5, -1.5]),
    ],
    ids=["network", "parameter", "storage", "learning rate", "optimizer"],
)
def test_replaced_state_is_captured_again_once(change, expected):
    model = Regression()
    assert model.run_steps(2) == [1, 0.75]
    change(model)
    assert model.run_steps(3) == expected
    assert next(model.python_calls) == 2


class Delayed:
    capture = True

    def __init__(self):
        self.count, self.total = 0, torch.zeros(())
        self.add = CapturedFunction(self._add_every_other_call, CPU, self)

    def _add_every_other_call(self):
        self.count += 1
        return self.total.add_(1) if self.count % 2 == 0 else self.total


def test_python_counter_is_never_frozen_and_is_refused_by_name():
    model = Delayed()
    assert [model.add() for _ in range(5)] == [0, 1, 1, 2, 2]
    with pytest.raises(UsageError, match="depends on 'count', which changes at every call"):
        [model.add() for _ in range(10)]


class Schedule(Stateful):
    value = 1.0


class Scaler:
    capture = True
    class_scale = 1.0

    def __init__(self, get_scale):
        self.array, self.values, self.options = np.ones(1), [1.0], {"scale": 1.0}
        self.schedule, self.module = Schedule(), nn.LeakyReLU(1.0)
        self.rng = BatchedRNG([0], "test")
        self.scale = CapturedFunction(lambda x: x * get_scale(self), CPU, self)


@pytest.mark.parametrize(
    ("get_scale", "set_scale"),
    [
        (lambda owner: float(owner.array[0]), lambda owner: owner.array.fill(3)),
        (lambda owner: owner.values[-1], lambda owner: owner.values.append(3.0)),
        (lambda owner: owner.options["scale"], lambda owner: owner.options.update(scale=3.0)),
        (lambda owner: owner.class_scale, lambda owner: setattr(owner, "class_scale", 3.0)),
        (lambda owner: owner.schedule.value, lambda owner: setattr(owner.schedule, "value", 3.0)),
        (
            lambda owner: -owner.module(-torch.ones(1)),
            lambda owner: setattr(owner.module, "negative_slope", 3.0),
        ),
    ],
    ids=["array", "list", "dict", "class attribute", "helper", "module"],
)
def test_value_that_changes_in_place_is_captured_again(get_scale, set_scale):
    owner = Scaler(get_scale)
    assert [owner.scale(make_floats(2)) for _ in range(2)] == [2, 2]
    set_scale(owner)
    assert [owner.scale(make_floats(2)) for _ in range(20)] == [6] * 20


@pytest.mark.parametrize(
    "sample",
    [
        lambda _: random.random(),
        lambda _: np.random.rand(),  # noqa: NPY002
        lambda owner: owner.rng.uniform().item(),
        lambda owner: owner.rng.generators[0].random(),
    ],
)
def test_host_random_number_is_never_frozen_and_is_refused(sample):
    owner = Scaler(sample)
    assert len({owner.scale(make_floats(1)).item() for _ in range(5)}) == 5
    with pytest.raises(UsageError, match=r"'(random or numpy\.random|generators)', which changes"):
        [owner.scale(make_floats(1)) for _ in range(10)]


def test_torch_optimizer_is_refused_by_name():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    with pytest.raises(UsageError, match=r"cannot use torch\.optim"):
        capture(optimizer.step)()


def test_subclass_and_eager_mode_run_python_at_every_call():
    class Subclass(Delayed):
        pass

    with use_eager_mode():
        forced = Delayed()
    for model in (Subclass(), forced):
        assert [model.add() for _ in range(30)] == [call // 2 for call in range(1, 31)]
