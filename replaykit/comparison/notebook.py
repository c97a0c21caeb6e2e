"""How a comparison displays in a notebook."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from replaykit.comparison.figures import draw_figures
from replaykit.comparison.result import Comparison
from replaykit.comparison.writing import render_report, save_figures
from replaykit.report.html import render_notebook_output


@dataclass(frozen=True, repr=False)
class NotebookComparison(Comparison):
    """Displays the tables and figures of report.html. The figures are drawn only then."""

    with_figures: bool = True

    def _repr_html_(self) -> str:
        with TemporaryDirectory() as directory:
            images = save_figures(self, Path(directory), draw_figures(self, self.with_figures))
            return render_notebook_output([render_report(self, images, is_page=False)])
