"""`precision="auto"` across processors, simulated by a file that names the native precision."""

import shutil

import pytest

AUTO_PRECISION = """
    precision: str = "auto"

    def get_precision(self, device):
        return (HERE / "native").read_text() if self.precision == "auto" else self.precision

    @classmethod
"""


@pytest.fixture
def native(walk_study):
    walk_study.edit("\n    @classmethod\n", AUTO_PRECISION)
    walk_study.edit('sum(curves["draw"])', 'int(self.runs[index].get_precision("cpu")[-2:])')
    return walk_study.directory / "native"


@pytest.mark.parametrize("deleted", ["", "runs", "results", "results runs/precision.json"])
def test_added_seeds_keep_the_first_precision_and_report_emulation(walk_study, native, deleted):
    native.write_text("bfloat16")
    assert "emulate" not in walk_study.run()
    for path in (walk_study.directory / name for name in deleted.split()):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    native.write_text("float32")
    output = walk_study.run("--seeds", "0-2")
    assert output.index("this processor must emulate") < output.index("Training 2 of 6 runs")
    runs = walk_study.read_frame()
    assert runs["score"].tolist() == [16] * 6
    assert runs["code_version"].nunique() == 1


def test_shards_on_different_processors_use_one_precision(walk_study, native):
    for shard, precision in (("0/2", "float32"), ("1/2", "bfloat16")):
        native.write_text(precision)
        assert "emulate" not in walk_study.run("--shard", shard)
    assert "Training" not in walk_study.run()
    assert walk_study.read_frame()["score"].tolist() == [32] * 4
