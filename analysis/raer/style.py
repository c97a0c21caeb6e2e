"""The colors and captions that RAER's figures share."""

import pandas as pd

from replaykit.plots import assign_method_colors

from ..common import CONTROL_COLOR
from .data import is_early_learning

# No curves of these two groups share axes, so each takes the most distinct colors.
COLORS = assign_method_colors(fixed=("SAC", "RAER", "AER", "SEM"))
COLORS |= assign_method_colors(fixed=("SAC", "RAER†", "ReMERT", "LFIW", "matched LFIW"))
COLORS |= {"small FIFO": CONTROL_COLOR}
RETURN_LABEL = "Evaluation return"


def format_note(
    evaluations: pd.DataFrame,
    note: str,
    published_note: str = "Diamonds are published returns, read from the paper's plots.",
) -> str:
    """`note`, with `published_note` or else the warning that `evaluations` are early learning."""
    if not is_early_learning(evaluations):
        return f"{note} {published_note}".strip()
    return (
        f"Early learning: {evaluations['step'].max():,} steps cannot test the paper's claims, "
        f"which concern 1M steps or more. {note}"
    )
