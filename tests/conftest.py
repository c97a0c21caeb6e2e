import os
from pathlib import Path

import pytest

# Before torch is imported: the suite runs one process a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")


@pytest.fixture
def reference():
    """Published files that are not part of the project. Tests that read them skip without."""
    directory = Path(__file__).parents[2] / "shared" / "reference"
    if not directory.is_dir():
        pytest.skip("the reference files are not beside the checkout")
    return directory
