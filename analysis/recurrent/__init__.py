"""Recurrent replay: figures and claims."""

from replaykit.report import Analysis
from replaykit.report.analysis import Overview

from .claims import CLAIMS
from .figures import FIGURES

OVERVIEW = Overview(
    "Recurrent replay in R2D2 (Kapturowski et al., 2019)",
    "recurrent-returns",
    {
        "desk": "A 32-unit LSTM learns three small memory tasks from windows of 4 (short) or 8 "
        "(long) steps, with 20 seeds. The paper compares the strategies on DMLab, with "
        "512 units and windows of 80."
    },
)
ANALYSIS = Analysis(FIGURES, CLAIMS, overview=OVERVIEW)
