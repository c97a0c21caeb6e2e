"""replaykit's own CSV files, as written and as spreadsheets save them again."""

import numpy as np
import pandas as pd
import pytest

from replaykit.core.tables import read_csv, write_csv
from replaykit.errors import UsageError

CANONICAL = """run_id,method,task,seed,status,K,memory,clip,stale,score,total_steps
ra,None,1,0,finished,1,10k,None,False,1234.5,1750
rb,NA,1,1,diverged,3,1M,0.5,True,,2500
rc,'=x,1,2,finished,3,1M,0.5,False,-0.25,2500
"""
HEADER, *ROWS = CANONICAL.splitlines()
SEMICOLONS = CANONICAL.replace(",", ";").replace("4.5", "4,5").replace("0.25", "0,25")
VARIANTS = {
    "canonical": CANONICAL,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1750", "1.750").replace("1234", "1.234"),
    "thousands commas": CANONICAL.replace("1750", '"1,750"'),
    "tabs": CANONICAL.replace(",", "\t"),
    "byte-order mark and CRLF": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "upper-case header": CANONICAL.replace(HEADER, HEADER.upper()),
    "title-case header": CANONICAL.replace(HEADER, HEADER.replace("_", " ").title()),
    "padded cells": CANONICAL.replace(",", " , "),
    "padded run_id": CANONICAL.replace("rb", " rb "),
    "empty rows": CANONICAL + ",,,,,,,,,,\n\n,,,\n",
    "trailing delimiter": CANONICAL.replace("\n", ",\n"),
    "title": "Results\n\n" + CANONICAL,
    "repeated header": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "NaN": CANONICAL.replace(",,", ",NaN,"),
    "n/a": CANONICAL.replace(",,", ",n/a,"),
    "upper-case booleans": CANONICAL.replace("True", "TRUE").replace("False", "FALSE"),
}
EXPECTED = pd.DataFrame(
    {
        "run_id": ["ra", "rb", "rc"],
        "method": ["None", "NA", "=x"],
        "task": "1",
        "seed": [0, 1, 2],
        "status": ["finished", "diverged", "finished"],
        "K": [1, 3, 3],
        "memory": ["10k", "1M", "1M"],
        "clip": ["None", "0.5", "0.5"],
        "stale": [False, True, False],
        "score": [1234.5, np.nan, -0.25],
        "total_steps": [1750, 2500, 2500],
    }
)


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_resaved_file_reads_as_the_original(tmp_path, text):
    (path := tmp_path / "runs.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(read_csv(path, ["K"]), EXPECTED)


def test_decomposed_accents_are_composed(tmp_path):
    (path := tmp_path / "runs.csv").write_text("run_id,task\na,\u00e9\nb,e\u0301\n", "utf-8")
    assert read_csv(path)["task"].tolist() == ["é", "é"]


def test_write_csv_escapes_formulas(tmp_path):
    write_csv(EXPECTED, path := tmp_path / "runs.csv")
    assert path.read_text() == CANONICAL


def test_header_without_rows_is_an_empty_table(tmp_path):
    (path := tmp_path / "curves.csv").write_text("run_id;step\n")
    table = read_csv(path)
    assert list(table) == ["run_id", "step"] and table.empty


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "runs.csv cannot be read: it is empty"),
        (CANONICAL.encode("utf-16"), "is not UTF-8 text"),
        (CANONICAL.replace("1750", "#REF!").encode(), "line 2, column total_steps: '#REF!'"),
        (CANONICAL.replace(",1750", "").encode(), "line 2: 10 cells, but the header has 11"),
        (CANONICAL.replace("1750", "1,750").encode(), "line 2: 12 cells"),
        (CANONICAL.replace("total_steps", "score").encode(), "two columns are named 'score'"),
        (CANONICAL[:-9].encode(), "line 4: the last row is incomplete"),
        (b"run_id;score\nra;1.234\n", "'1.234' could be 1.234 or 1234: save the file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_file_raises_an_error_with_the_cause(tmp_path, data, message):
    (path := tmp_path / "runs.csv").write_bytes(data)
    with pytest.raises(UsageError, match=message):
        read_csv(path)
