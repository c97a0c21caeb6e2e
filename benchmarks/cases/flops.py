"""Each agent's rate of matrix arithmetic, beside that of large products and nothing else."""

from typing import Any

from benchmarks.agents import measure_agent
from benchmarks.harness import Case, Side, Timing, measure_rate, measure_turn

MATRIX_SIZE = 256


def _count_flops_per_step(settings: Any) -> float:
    """In the products and convolutions of one run's acting and updating, by torch's own count."""
    from unittest.mock import patch

    from torch.utils._python_dispatch import TorchDispatchMode
    from torch.utils.flop_counter import flop_registry

    from replaykit.core.execution_mode import use_eager_mode

    class Counter(TorchDispatchMode):
        flops = 0

        def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            if formula := flop_registry.get(func.overloadpacket):
                self.flops += formula(*args, out_val=result)
            return result

    # torch counts only its own operators, and only outside a captured graph.
    with patch("replaykit.backend.matmul.USE_CPU_KERNELS", False), use_eager_mode():
        training = settings.start([settings], [0])
        while training.agent.updates < 2:
            training.advance()
        with Counter() as acting:
            training.act(training.active)
        with Counter() as updating:
            training.update()
    return acting.flops / settings.envs + updating.flops * settings.updates_per_step


def measure_agent_flops(name: str, runs: int, changes: dict[str, Any]) -> Timing:
    from replaykit.agents import get_agent

    settings = get_agent(name).replace(**changes, warmup_steps=300, eval_episodes=0)
    timing = measure_agent(settings, runs)
    gigaflops_per_step = _count_flops_per_step(settings) / 1e9
    return timing._replace(rates=[rate * gigaflops_per_step for rate in timing.rates])


def measure_peak_flops(precision: str) -> Timing:
    """The faster of torch and replaykit's kernel, on matrices that stay in the cache."""
    import torch

    from replaykit.backend.matmul import batched_matmul, resolve_matmul_dtype

    dtype = resolve_matmul_dtype(precision, torch.device("cpu"))  # type: ignore[arg-type]
    x = torch.randn(4, MATRIX_SIZE, MATRIX_SIZE)
    rounded = x.to(dtype)

    gigaflops = 2 * MATRIX_SIZE**3 / 1e9
    workloads = [
        lambda: len(batched_matmul(x, x, dtype=dtype)) * gigaflops,
        lambda: len(rounded.bmm(rounded)) * gigaflops,
    ]
    return measure_rate(max(workloads, key=measure_turn))


def make_case(name: str, work: str, runs: int, precision: str = "float32", **changes: Any) -> Case:
    label = f"pack of {runs}" if runs > 1 else "one run"
    subject = Side(label, measure_agent_flops, {"name": name, "runs": runs, "changes": changes})
    peak = Side(
        f"products of {MATRIX_SIZE}×{MATRIX_SIZE} alone",
        measure_peak_flops,
        {"precision": precision},
    )
    return Case(f"flops-{name}", work, "GFLOP", subject, [peak])


CASES = [
    make_case("sac", "SAC on HalfCheetah, default precision", 8, "auto", env="HalfCheetah-v5"),
    make_case("dqn", "DQN on CartPole, float32", 48),
    make_case("rainbow", "Data-efficient Rainbow on Pong, float32", 1),
    make_case("r2d2", "R2D2 on CartPole, float32", 4),
    make_case("dreamer", "Tiny DreamerV3 on Pendulum, float32", 8, env="Pendulum-v1"),
    make_case("dyna", "Forward Dyna in the maze, float32", 10),
]
