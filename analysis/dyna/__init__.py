"""Replay against Dyna: figures and claims."""

from replaykit.report import Analysis
from replaykit.report.analysis import Overview

from .claims import CLAIMS
from .figures import FIGURES

OVERVIEW = Overview(
    "Replay against Dyna (van Hasselt et al., 2019)",
    "dyna-2",
    {
        "desk": "The maze has 30 seeds at each of six update rates. Four rooms has 20 seeds, and a "
        "step size and prior that are our choices. Rainbow"
        " plays 4 of the paper's 26 Atari games with 3 seeds, for the full 100,000 steps."
    },
)
ANALYSIS = Analysis(FIGURES, CLAIMS, overview=OVERVIEW)
