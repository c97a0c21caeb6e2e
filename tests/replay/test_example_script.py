"""The manual's one-file DQN runs, and its priorities reach the buffer."""

import runpy
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "docs/examples/dqn_vector_env.py"


def test_dqn_script_trains_with_priorities(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(SCRIPT), "--total-steps", "1600"])
    buffer = runpy.run_path(str(SCRIPT))["buffer"]
    assert capsys.readouterr().out.startswith("step=1600 return=")
    items = buffer.describe_items()
    assert 1400 < len(items) < 1600 - 2 * 8  # Without reset steps, and the last n − 1 steps.
    assert items.replay_count.sum() == (200 - 124) * 128
    assert items.priority.nunique() > 1000
