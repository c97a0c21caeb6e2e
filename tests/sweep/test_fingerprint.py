import importlib
import importlib.metadata
import sys

import gymnasium as gym
import pytest

from replaykit.agents.dqn import DQN
from replaykit.agents.sac import SAC
from replaykit.core.registry import load_file
from replaykit.replay import Sampler
from replaykit.sweep.fingerprint import Sources

STUDY_SOURCE = '''
from sibling import get_offset
from replaykit.replay import Sampler

WINDOW = 10
UNUSED = 1
OFFSETS = []
OFFSETS.append(7)

def get_newest(replay):
    return replay.size - WINDOW + get_offset() + OFFSETS[0]

class Custom(Sampler):
    """The newest items."""

    def sample(self, replay, batch_size):
        return [get_newest(replay)] * batch_size  # All the same.
'''
PACKAGE_FILES = {
    "package/__init__.py": "from .rewards import BONUS\n",
    "package/rewards.py": "from . import empty\nfrom .deep.constants import BONUS\n",
    "package/empty.py": "",
    "package/deep/constants.py": "BONUS = 1\n",
}


@pytest.fixture(autouse=True)
def isolated_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("sibling", "package")]:
        del sys.modules[name]


def compute_fingerprint(directory, source=STUDY_SOURCE, offset=0):
    (directory / "sibling.py").write_text(f"def get_offset():\n    return {offset}\n")
    (directory / "study.py").write_text(source)
    return Sources().compute_fingerprint([load_file(directory / "study.py").Custom])


def list_sources(settings):
    return list(Sources().compute_fingerprint(settings.get_code_dependencies()))


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("* batch_size", "* (batch_size + 0)", True),
        ("WINDOW = 10", "WINDOW = 200", True),
        ("size - WINDOW", "size // WINDOW", True),
        ("append(7)", "append(80)", True),
        ("UNUSED = 1", "UNUSED = 22", False),
        ("UNUSED = 1", "UNUSED = [replay for replay in range(3)]", False),
        ("The newest items.", "Other words.", False),
        ("# All the same.", "", False),
        ("import Sampler", "import Sampler, Prioritised", False),
        ("UNUSED = 1", "import replaykit.plots, scipy", False),
    ],
)
def test_only_edits_that_can_change_a_result_count(tmp_path, old, new, is_stale):
    before = compute_fingerprint(tmp_path)
    after = compute_fingerprint(tmp_path, STUDY_SOURCE.replace(old, new))
    assert (before != after) == is_stale
    assert bool(Sources().list_changed(before)) == is_stale


@pytest.mark.parametrize(
    "source", [STUDY_SOURCE, STUDY_SOURCE.replace("import get_offset", "import *")]
)
def test_sibling_module_counts(tmp_path, source):
    assert compute_fingerprint(tmp_path, source) != compute_fingerprint(tmp_path, source, 10)


@pytest.mark.parametrize(
    ("statement", "expression"),
    [
        ("from package import BONUS", "BONUS"),
        ("import package.rewards", "package.rewards.BONUS"),
        ("from package.deep import constants", "constants.BONUS"),
        ("try:\n    from package import BONUS\nexcept ImportError:\n    pass", "BONUS"),
        ("import importlib", "importlib.import_module('package').BONUS"),
        ("import package  # For its side effects.", "0"),
    ],
)
def test_module_on_the_search_path_counts(tmp_path, monkeypatch, statement, expression):
    for name, text in PACKAGE_FILES.items():
        (path := tmp_path / "library" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "library")
    source = STUDY_SOURCE.replace("WINDOW = 10", f"{statement}\nWINDOW = {expression}")
    before = compute_fingerprint(tmp_path, source)
    assert not [digest for digest in before.values() if digest.startswith("unreadable")]
    path.write_text("BONUS = 100\n")
    assert Sources().list_changed(before) == [f"{path}::"]


def test_import_through_a_library_package_counts_only_the_defining_module(tmp_path):
    source = STUDY_SOURCE.replace("import Sampler", "import Sampler, Prioritised")
    sources = compute_fingerprint(tmp_path, source.replace("= 10", "= Prioritised"))
    assert sys.modules["replaykit.replay"].Prioritised.__module__ in sources
    assert "replaykit.replay.buffer" not in sources


def test_default_that_is_computed_at_import_counts():
    def create_sampler(default):
        class Custom(Sampler):
            window: int = default

        return Custom

    first, second = (Sources().compute_fingerprint([create_sampler(default)]) for default in (1, 2))
    assert first != second


def test_environment_registration_counts(monkeypatch):
    before = Sources().compute_fingerprint(DQN().get_code_dependencies())
    monkeypatch.setattr(gym.registry["CartPole-v1"], "max_episode_steps", 7)
    assert before != Sources().compute_fingerprint(DQN().get_code_dependencies())


@pytest.mark.parametrize(
    ("settings", "package", "is_stale"),
    [
        (DQN(), "torch", True),
        (DQN(), "gymnasium", True),
        (DQN(), "mujoco", False),
        (DQN(), "numpy", False),
        (DQN(env="ALE/Pong-v5"), "ale_py", True),
        (SAC(env="Hopper-v5"), "mujoco", True),
    ],
)
def test_versions_of_torch_and_the_simulator_count(monkeypatch, settings, package, is_stale):
    settings.check("cpu")
    before, get_version = (
        Sources().compute_fingerprint(settings.get_code_dependencies()),
        importlib.metadata.version,
    )
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "99" if name == package else get_version(name)
    )
    assert (before != Sources().compute_fingerprint(settings.get_code_dependencies())) == is_stale
    assert Sources().list_changed(before) == [f"package:{package}"] * is_stale


def test_run_depends_on_its_agent_and_not_on_other_agents_or_plots():
    sources = list_sources(DQN())
    assert {DQN.__module__, "replaykit.networks.mlp", "replaykit.training.loop"} <= set(sources)
    unrelated = ("sac", "dreamer", "linear", "plots", "sweep", "dm_control", "crafter")
    assert not [name for name in sources if any(word in name for word in unrelated)]
