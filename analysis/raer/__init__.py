"""Re-attentive experience replay: figures and claims."""

from replaykit.report import Analysis
from replaykit.report.analysis import Overview

from .claims import CLAIMS
from .figures import FIGURES

OVERVIEW = Overview(
    "Re-attentive experience replay (Wei et al., 2024)",
    "raer-2",
    {
        "desk": "These are early learning: 200,000 steps on 3 tasks with 64×64 networks and 5 "
        "seeds, where the paper ranks the methods after 1 or 2 million steps on 6 tasks "
        "with 256×256 networks."
    },
)
ANALYSIS = Analysis(FIGURES, CLAIMS, overview=OVERVIEW)
