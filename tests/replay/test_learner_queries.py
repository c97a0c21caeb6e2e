"""A component's queries of the learner's networks."""

from types import SimpleNamespace

import numpy as np
import pytest

from replaykit.errors import UsageError
from replaykit.replay import (
    Field,
    Layout,
    LearnerSpec,
    PackReplay,
    ReplayMethod,
    Sampler,
    Transitions,
)


class LinearNetworks:
    """Q_k(s, a) = scale · s + k a for k = 0 and 2, and π(s) = scale + s."""

    def __init__(self, scale):
        self.scale = scale

    def compute_critic_values(self, observation, action):
        return self.scale * observation[:, None] + action[:, None] * [0, 2]

    def compute_policy_actions(self, observation):
        return self.scale + observation.astype(int)


def create_sampler(is_stacked=False, queries=frozenset({"q_values", "policy_actions"})):
    class Querying(Sampler):
        needs, stacked = queries, is_stacked

    return Querying()


def create_views(sampler, networks):
    """The views of two runs in which slot t holds the observation t and the action 5."""
    methods, learner = [ReplayMethod(sampler=sampler)] * 2, LearnerSpec(networks=networks)
    windows = Transitions([1, 1], [0.9, 0.9])
    replay = PackReplay(Layout(Field()), windows, methods, [0, 1], 10, learner=learner)
    zeros = np.zeros((2, 1), int)
    for t in range(4):
        replay.add(zeros + t, zeros + 5, zeros, zeros + t + 1, zeros, zeros)
    return [bound.view for bound in replay.samplers]


def test_component_queries_the_networks_of_its_own_run():
    _, view = create_views(create_sampler(), (LinearNetworks(10), LinearNetworks(100)))
    slots = np.array([3, 1])
    assert view.compute_critic_values(slots).tolist() == [[300, 310], [100, 110]]
    assert view.compute_q_values(slots).tolist() == [305, 105]
    assert view.compute_policy_actions(slots).tolist() == [103, 101]
    assert view.compute_q_values(slots, np.array([1, 2])).tolist() == [301, 102]


def test_stacked_component_queries_each_run():
    (view,) = create_views(create_sampler(True), (LinearNetworks(10), LinearNetworks(100)))
    assert view.compute_q_values(np.array([[3], [1]])).tolist() == [[35], [105]]
    assert view.compute_policy_actions(np.array([[3], [1]])).tolist() == [[13], [101]]


@pytest.mark.parametrize("networks", [(), (SimpleNamespace(compute_policy_actions=abs),) * 2])
def test_missing_network_method_is_refused_on_construction(networks):
    with pytest.raises(UsageError, match=r"Querying needs q_values.*compute_critic_values"):
        create_views(create_sampler(queries={"q_values"}), networks)


def test_undeclared_query_is_refused():
    view, _ = create_views(create_sampler(queries={"q_values"}), (LinearNetworks(1),) * 2)
    with pytest.raises(UsageError, match="add 'policy_actions' to the component's needs"):
        view.compute_policy_actions(np.array([0]))


def test_critic_values_without_a_critic_axis_are_refused():
    networks = SimpleNamespace(compute_critic_values=np.add)
    view, _ = create_views(create_sampler(queries={"q_values"}), (networks,) * 2)
    with pytest.raises(UsageError, match=r"must return shape \(2, critics\), not \(2,\)"):
        view.compute_q_values(np.array([0, 1]))
