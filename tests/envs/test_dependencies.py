import sys

import pytest

from replaykit.core.registry import load_file
from replaykit.envs.dependencies import list_env_dependencies
from replaykit.sweep.fingerprint import Sources

SOURCE = """
import dataclasses, functools
import numpy as np
from gymnasium.envs.registration import EnvSpec

UNUSED = 1

class Env:
    bonus = 2

@dataclasses.dataclass
class Config:
    limits: tuple

class Plain:
    def __init__(self, width):
        self.width, self.parent = width, self

def compute_reward():
    return 3

SPEC = EnvSpec(
    "Custom-v0",
    functools.partial(Env, scale=4),
    kwargs={"a": Config((5, 5)), "b": Plain(6), "c": compute_reward, "d": {(0, 8): np.ones(7)}},
)
"""


@pytest.mark.parametrize(
    ("old", "new", "is_stale"),
    [
        ("bonus = 2", "bonus = 20", True),
        ("return 3", "return 30", True),
        ("scale=4", "scale=40", True),
        ("(5, 5)", "(5, 50)", True),
        ("Plain(6)", "Plain(60)", True),
        ("ones(7)", "ones(70)", True),
        ("(0, 8)", "(0, 80)", True),
        ("UNUSED = 1", "UNUSED = 10", False),
    ],
)
def test_code_and_values_in_a_registration_count(tmp_path, monkeypatch, old, new, is_stale):
    def compute_fingerprint(source):
        (path := tmp_path / "study.py").write_text(source)
        return Sources().compute_fingerprint(list_env_dependencies(load_file(path).SPEC))

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before, after = map(compute_fingerprint, [SOURCE, SOURCE.replace(old, new)])
    assert (before != after) == is_stale
