"""The deadly triad: figures and claims."""

from replaykit.report import Analysis
from replaykit.report.analysis import Overview

from .claims import CLAIMS
from .figures import FIGURES

OVERVIEW = Overview(
    "The deadly triad (van Hasselt et al., 2018)",
    "triad-2",
    {
        "desk": "The grid plays 3 Atari games from RAM for 30,000 steps, where the paper plays 57"
        " from pixels for 5 million. The long runs take 150,000."
    },
)
ANALYSIS = Analysis(FIGURES, CLAIMS, overview=OVERVIEW)
