"""Curious Replay: figures and claims."""

from replaykit.report import Analysis
from replaykit.report.analysis import Overview

from .claims import CLAIMS
from .figures import FIGURES

OVERVIEW = Overview(
    "Curious Replay (Kauvar et al., 2023)",
    "curious-adaptation",
    {
        "desk": "Tiny world models see our own arena through rays, with 10 seeds, and control "
        "tasks as states, with 5, or 25 where constrained. The paper trains full-size models from "
        "pixels, for at least ten times as many steps."
    },
)
ANALYSIS = Analysis(FIGURES, CLAIMS, overview=OVERVIEW)
