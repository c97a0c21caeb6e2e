"""R2D2's acting and its gradient update."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from replaykit.agents.q_learning import Bootstrap
from replaykit.agents.r2d2.actors import (
    RecurrentActors,
    StoredStates,
    compute_actor_epsilons,
)
from replaykit.agents.r2d2.discrepancy import DiscrepancyProbe
from replaykit.agents.r2d2.hyperparameters import R2D2Hyperparameters
from replaykit.agents.r2d2.targets import (
    compute_n_step_returns,
    invert_rescaling,
    rescale_value,
)
from replaykit.backend.graph_capture import call_on_host
from replaykit.backend.tensors import TensorBatch, to_tensor
from replaykit.core.jobs import Table
from replaykit.core.rng import BatchedRNG, Seed
from replaykit.envs.pack import Step
from replaykit.networks.optimizer import TargetNetwork, minimize_loss
from replaykit.networks.recurrent import RecurrentBatch, RecurrentInputs, RecurrentQNetwork
from replaykit.replay.batch import Batch
from replaykit.replay.sequences import sequence_priority
from replaykit.training.agent import Agent, Policy
from replaykit.training.interval_statistics import IntervalMean
from replaykit.training.optimization import create_optimizer


class R2D2Agent(Agent[R2D2Hyperparameters]):
    """Double Q-learning on windows, with actors whose weights lag the learner's."""

    capture = True
    policy_network: RecurrentQNetwork

    def __init__(
        self, runs: Sequence[R2D2Hyperparameters], seeds: Sequence[Seed], device: torch.device
    ) -> None:
        super().__init__(runs, seeds, device)
        settings = self.settings
        self.policy_network = network = self.build_network().to(device)
        self.target = TargetNetwork(network)
        self.optimizer = create_optimizer(network, settings)
        self.bootstrap = Bootstrap(["double"] * len(runs), device)
        self.gamma = to_tensor(self.stack_setting("gamma"), device).view(-1, 1, 1)
        self.uses_stored_state = self.stack_setting("stored_state")
        self.train_step = self.wrap_tensor_function(self._train_step)

        self.actor_weights = TargetNetwork(network)
        self.sync_all_actors = self.wrap_tensor_function(self._sync_actors)
        self.sync_period = self.stack_setting("actor_period") * settings.envs
        self.weights_version = np.zeros((len(runs), settings.envs), np.int32)
        """The update count at which the actors' weights were copied."""
        defaults = compute_actor_epsilons(settings.envs)
        epsilon = [
            defaults if run.epsilon is None else np.full_like(defaults, run.epsilon) for run in runs
        ]
        self.actors = self._create_actors(self._step_actors, epsilon, self.make_rng("exploration"))
        self.states = StoredStates(self.replay, network.state_size, settings.discrepancy_every)

        self.abs_td_error, self.parameter_lag = IntervalMean(len(runs)), IntervalMean(len(runs))
        self.probe = None
        if settings.discrepancy_every:
            self.probe = DiscrepancyProbe(self, self.states, self.prepare_batch)

    def build_network(self) -> RecurrentQNetwork:
        settings = self.settings
        assert self.spaces.action_count is not None
        return RecurrentQNetwork(
            self.make_rng("weights"),
            self.spaces.observation.shape,
            settings.convolutions,
            settings.width,
            self.spaces.action_count,
            recurrent=settings.recurrent,
            previous_inputs=settings.previous_inputs,
        )

    def _create_actors(self, step: Any, epsilon: Any, rng: BatchedRNG) -> RecurrentActors:
        reward_clip = np.array([[run.reward_clip or np.inf] for run in self.runs])
        state_size = self.policy_network.state_size
        step_network = self.wrap_tensor_function(step)
        return RecurrentActors(step_network, state_size, np.array(epsilon), reward_clip, rng)

    def _step_actors(self, inputs: TensorBatch, state: Tensor) -> tuple[Tensor, Tensor]:
        return _step_network(self.actor_weights.network, inputs, state)

    def _step_learner(self, inputs: TensorBatch, state: Tensor) -> tuple[Tensor, Tensor]:
        return _step_network(self.policy_network, inputs, state)

    def _sync_actors(self, run_mask: Tensor | None = None) -> None:
        self.actor_weights.hard_update(run_mask, online=self.policy_network)

    def act(self, observation: np.ndarray, first: np.ndarray, active: np.ndarray) -> np.ndarray:
        if (needs_sync := active & (self.steps % self.sync_period == 0)).any():
            if needs_sync.all():
                self.sync_all_actors()
            else:
                self._sync_actors(to_tensor(needs_sync, self.device))
            self.weights_version[needs_sync] = self.updates
        action = self.actors(observation, first, active)
        self.detect_divergence(self.actors.q)
        return action

    def observe(self, step: Step, active: np.ndarray) -> None:
        self.actors.observe(step, active)
        slots = self.replay.add(*step, active=active, weights_version=self.weights_version)
        self.states.add(self.actors.state, slots)

    def make_evaluation_policy(self, rng: BatchedRNG) -> Policy:
        return self._create_actors(self._step_learner, self.settings.eval_epsilon, rng)

    def update(self) -> None:
        settings, burn_in = self.settings, self.states.windows.burn_in
        sampled_batch = self.replay.sample(settings.batch_size)
        batch = self.prepare_batch(sampled_batch, sampled_batch.slots)
        td_error, priority = self.train_step(batch)
        mask = batch.mask[:, :, burn_in:]
        weights_version = batch.get_field("weights_version")[:, :, burn_in:]
        self.detect_divergence(priority)
        self.abs_td_error.add(_compute_masked_mean(np.abs(td_error), mask))
        self.parameter_lag.add(_compute_masked_mean(self.updates - 1 - weights_version, mask))
        self.replay.update(sampled_batch, td_error=priority)
        if self.updates % settings.target_period == 0:
            self.target.hard_update(online=self.policy_network)

    def _train_step(self, batch: TensorBatch) -> tuple[Tensor, Tensor]:
        """Take a gradient step. Returns δ [runs, batch, positions] and priorities [runs, batch]."""
        td_error = self.compute_td_errors(batch)
        mask = batch.mask[:, :, self.states.windows.burn_in :]
        compute_priority = partial(sequence_priority, eta=self.settings.priority_eta)
        priority = call_on_host(self.device, compute_priority, td_error, mask)
        loss = td_error.square().sum(dim=2)
        if (weights := self.compute_loss_weights(batch, td_error=priority)) is not None:
            loss = loss * weights.view_as(loss)
        minimize_loss(self.optimizer, 0.5 * loss.sum() / loss.shape[1])
        return td_error, priority

    def compute_td_errors(self, batch: TensorBatch) -> Tensor:
        """δ [runs, batch, positions] after the burn-in, and 0 where masked.

        δ_t = g(n-step return, bootstrapped on g⁻¹ of the double Q value) − Q(s_t, a_t)
        """
        settings, burn_in = self.settings, self.states.windows.burn_in
        mask, action, reward, terminal = (
            values[:, :, burn_in:]
            for values in (batch.mask, batch.action, batch.reward, batch.terminal)
        )
        windows = RecurrentBatch.from_batch(batch, burn_in)
        q = windows.values(self.policy_network)
        with torch.no_grad():
            target_q = windows.values(self.target.network)
            value = self.bootstrap(lambda: q.flatten(1, 2), lambda: target_q.flatten(1, 2))
            returns = compute_n_step_returns(
                reward * settings.reward_scale,
                self.gamma * ~terminal,
                invert_rescaling(value.view(mask.shape)),
                mask,
                settings.n_step,
            )
        action_q = q.gather(3, action[..., None]).squeeze(3)
        return (rescale_value(returns).float() - action_q).where(mask, 0)

    def prepare_batch(self, batch: Batch, slots: np.ndarray) -> Batch:
        """`batch` with the `initial_state` [runs, batch, size] of the windows in `slots`."""
        if self.settings.whole_episodes:
            # Trim the padding, to one of few lengths since each is captured separately.
            max_length = int(batch.mask.sum(axis=2).max())
            multiple = 1 << max(max_length.bit_length() - 3, 0)
            length = (max_length // multiple + 1) * multiple
            fields = vars(batch).items()
            batch = Batch(**{name: x[:, :, :length] if x.ndim > 2 else x for name, x in fields})
        state = self.states.initial_states[self.replay.run_indices[:, None], slots]
        state[~self.uses_stored_state] = 0
        return batch.with_fields(initial_state=state)

    def pop_metrics(self, run: int) -> dict[str, float]:
        """`parameter_lag` is the age, in updates, of the weights that acted in a replayed step."""
        metrics = {
            "abs_td_error": self.abs_td_error.pop_mean(run),
            "parameter_lag": self.parameter_lag.pop_mean(run),
        }
        return metrics | (self.probe.log_discrepancy(run) if self.probe else {})

    def get_tables(self, run: int) -> Mapping[str, Table]:
        return {"discrepancy": self.probe.tables[run].columns} if self.probe else {}


@torch.no_grad()
def _step_network(
    network: RecurrentQNetwork, inputs: TensorBatch, state: Tensor
) -> tuple[Tensor, Tensor]:
    q, state = network(RecurrentInputs.from_batch(inputs), state)
    return q[:, :, 0], state


def _compute_masked_mean(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return (values * mask).sum(axis=(1, 2)) / mask.sum(axis=(1, 2)).clip(1)
