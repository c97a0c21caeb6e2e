"""Experiments that share no run, after one of them is trained again with edited code."""

import pytest

import replaykit
from replaykit.api import run as run_module

TWO_EXPERIMENTS = """
from replaykit.plots import panels
from replaykit.report import Claim, Drawing
from replaykit.stats.verdicts import exact

class Other(Walk):
    pass

def draw(*names):
    return lambda results: Drawing(panels(1)[0], [len(results.runs(name)) for name in names])

def count_runs(results):
    return exact(len(results.runs("a")) + len(results.runs("b")), True)

A = Experiment(Walk(), {"a": {}}, seeds=[0], name="a", figures=["a", "both"])
B = Experiment(Other(), {"b": {}}, seeds=[0], name="b", figures=["both"])
STUDY = Study("walk", [A, B])
ANALYSIS = Analysis({"a": draw("a"), "both": draw("a", "b")}, [Claim("", "", "", count_runs)])
"""


@pytest.mark.parametrize("resolution", ["rerun", "keep"])
def test_one_figure_rerun_separates_experiments(walk_study, monkeypatch, resolution):
    walk_study.edit("ANALYSIS = Analysis()", TWO_EXPERIMENTS)
    path, load_study = walk_study.directory / "walk.py", run_module.load_study
    monkeypatch.setattr(run_module, "load_study", lambda figure: (*load_study(path)[:2], figure))

    def run(figure=None, **flags):
        return replaykit.run(figure, out=walk_study.directory, workers=1, quiet=True, **flags)

    run()
    # The two classes give different code versions, which alone is no conflict.
    assert run("a").claims["verdict"].tolist() == ["supported"]
    walk_study.edit("sum(curves", "max(curves")
    claim = run("a", stale="rerun").claims.iloc[0]
    assert claim["verdict"] == "inconclusive" and "b is from older code than a" in claim["note"]
    (report,) = replaykit.plot(path, results=walk_study.directory, quiet=True)
    assert list(report.figures) == ["a"] and "older code" in report.skipped_figures["both"]

    claim = run(stale=resolution).claims.iloc[0]
    assert (claim["verdict"], claim["n_stale"]) == ("supported", int(resolution == "keep"))
