"""Figures and verdicts computed from a results directory, without training."""

from replaykit.report.analysis import Analysis, Report
from replaykit.report.claims import Claim
from replaykit.report.drawing import Drawing
from replaykit.report.results import NotRun, Results

__all__ = ["Analysis", "Claim", "Drawing", "NotRun", "Report", "Results"]
