"""Agents, each implemented once for a pack. A module lists its named presets in `AGENTS`."""

from replaykit.core.registry import collect_module_tables
from replaykit.errors import make_unknown_name_error
from replaykit.training.settings import AgentSettings


def list_agents() -> dict[str, AgentSettings]:
    """The settings of every preset, by the name that `--agent` takes."""
    return collect_module_tables(__name__, "AGENTS")


def get_agent(name: str) -> AgentSettings:
    """The settings of the preset `name`, ignoring case."""
    agents = list_agents()
    if name.lower() not in agents:
        raise make_unknown_name_error("agent", name, agents)
    return agents[name.lower()]
