"""R2D2's update at the recurrent study's size, against the same update on torch.nn.LSTM."""

from typing import TYPE_CHECKING, Any

from benchmarks.harness import Case, Side, Timing, measure_rate

if TYPE_CHECKING:
    from torch import Tensor

    from replaykit.agents.r2d2 import R2D2Agent

WIDTH, BATCH, LENGTH, BURN_IN, N_STEP, GAMMA = 32, 32, 8, 4, 3, 0.5


def _create_trained_agent(runs: int) -> "R2D2Agent":
    from replaykit.agents.r2d2 import R2D2

    settings = R2D2(
        env="replaykit/RepeatPrevious-v0",
        width=WIDTH,
        batch_size=BATCH,
        sequence_length=LENGTH,
        burn_in=BURN_IN,
        n_step=N_STEP,
        gamma=GAMMA,
        capacity=4_000,
        previous_inputs=False,
        max_grad_norm=None,
        eval_episodes=0,
    )
    settings.initialize_worker(settings.get_worker_context())
    training: Any = settings.start([settings] * runs, range(runs))
    while not training.agent.updates:
        training.advance()
    return training.agent


def measure_replaykit(runs: int) -> Timing:
    agent = _create_trained_agent(runs)

    def run_workload() -> float:
        agent.updates += 1
        agent.update()
        return runs

    return measure_rate(run_workload)


def measure_torch_lstm() -> Timing:
    """Draws from the same replay and uses fused Adam, but logs nothing and sets no priorities."""
    import copy

    import torch
    from torch import nn

    from replaykit.agents.r2d2.targets import (
        compute_n_step_returns,
        invert_rescaling,
        rescale_value,
    )

    def make_head(outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, outputs))

    replay = _create_trained_agent(1).replay
    encoder = nn.Sequential(nn.Linear(4, WIDTH), nn.ReLU())
    online = nn.ModuleList([encoder, nn.LSTM(WIDTH, WIDTH), make_head(1), make_head(4)])
    target, initial_state = copy.deepcopy(online), torch.zeros(2, 1, BATCH, WIDTH).unbind()
    optimizer = torch.optim.Adam(online.parameters(), 1e-3, fused=True)

    def compute_values(network: nn.ModuleList, observation: "Tensor") -> "Tensor":
        encode, lstm, value, advantage = network
        with torch.no_grad():
            state = lstm(encode(observation[:BURN_IN]), initial_state)[1]
        hidden = lstm(encode(observation[BURN_IN:]), state)[0]
        a = advantage(hidden)
        return (value(hidden) + a - a.mean(dim=2, keepdim=True)).transpose(0, 1)

    def run_workload() -> float:
        batch = replay.sample(BATCH)
        observation = torch.from_numpy(batch.observation[0]).transpose(0, 1).contiguous()
        action, reward, terminal, mask = (
            torch.from_numpy(getattr(batch, name)[0, :, BURN_IN:])
            for name in ("action", "reward", "terminal", "mask")
        )
        q = compute_values(online, observation)
        with torch.no_grad():
            best = q.argmax(dim=2, keepdim=True)
            value = invert_rescaling(compute_values(target, observation).gather(2, best).squeeze(2))
            returns = compute_n_step_returns(reward, GAMMA * ~terminal, value, mask, N_STEP)
        error = rescale_value(returns).float() - q.gather(2, action[..., None]).squeeze(2)
        optimizer.zero_grad()
        (0.5 * error.where(mask, 0).square().sum() / BATCH).backward()
        optimizer.step()
        return 1

    return measure_rate(run_workload)


WORK = f"R2D2's update: width {WIDTH}, {BATCH} windows of {BURN_IN} + {LENGTH} steps, float32"
CASES = [
    Case(
        "r2d2-pack",
        WORK,
        "updates",
        Side("pack of 16", measure_replaykit, {"runs": 16}),
        [Side("torch.nn.LSTM, one run at a time", measure_torch_lstm)],
    )
]
