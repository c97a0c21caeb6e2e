"""Tables of text, as programs write them and as people save them."""

import gzip

import pandas as pd
import pytest

from replaykit.errors import UsageError

CANONICAL = """method,task,seed,step,return
Café,Pong,0,1000,1.5
Café,Pong,0,2000,1234.5
Café,Pong,1,1000,-2.25
Café,Pong,1,2000,-7.5
"""
HEADER, *ROWS = CANONICAL.splitlines()
DECIMAL_COMMAS = CANONICAL.replace(",", ";").replace(".", ",")
VARIANTS = {
    "semicolons": DECIMAL_COMMAS,
    "thousands points": DECIMAL_COMMAS.replace("000;", ".000;").replace("1234", "1.234"),
    "thousands commas": CANONICAL.replace("1234.5", '"1,234.5"').replace("2000", '"2,000"'),
    "tabs": CANONICAL.replace(",", "\t"),
    "aligned": CANONICAL.replace(",", "   "),
    "BOM and CRLF": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "header": CANONICAL.replace(HEADER, " Method , TASK,Seed,Step ,Return"),
    "empty rows": "\n" + CANONICAL.replace("\n", "\n\n,,,,\n"),
    "title": "Results of run 3\nSeed,3,,,\n\n" + CANONICAL,
    "index": "".join(f"{i or ''},{line}\n" for i, line in enumerate([HEADER, *ROWS])),
    "trailing commas": HEADER + "\n" + "".join(f"{row},\n" for row in ROWS),
    "reversed": "\n".join([HEADER, *ROWS[::-1], ""]),
    "header again": "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:], ""]),
    "no last newline": CANONICAL.rstrip(),
    "minus sign": CANONICAL.replace("-", "−"),
    "float seeds": CANONICAL.replace("Pong,0,2", "Pong,0.0,2"),
    "decomposed accent": CANONICAL.replace("é", "e\u0301", 1),
    "remarks": "".join(
        f"{line},{'note' if i < 2 else ''}\n" for i, line in enumerate([HEADER, *ROWS])
    ),
}


def get_rows(comparison, *columns):
    return (
        comparison.scores[list(columns or ["method", "task", "seed", "score"])].to_numpy().tolist()
    )


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_resaved_table_gives_the_same_runs(compare, text):
    assert get_rows(compare({"a.csv": text}), "method", "seed", "score", "points", "last_step") == [
        ["Café", "0", 1234.5, 2, 2000],
        ["Café", "1", -7.5, 2, 2000],
    ]


def test_valid_last_row_without_a_line_ending_is_read(compare):
    text = "".join(f"{step} 123.5\n" for step in range(12))
    assert get_rows(compare({"a.txt": text + "12 500"}), "score", "last_step") == [[500, 12]]


def test_row_equal_to_the_column_numbers_is_data(compare):
    assert get_rows(compare({"a.txt": "0 5\n1 2\n"}), "score", "points") == [[2, 2]]


@pytest.mark.parametrize(
    "text", ["# step,return\n1,5\n# step,return\n2,6\n", "step return\n1 5\n# resumed\n2 6\n"]
)
def test_comment_with_the_table_width_is_skipped(compare, text):
    assert get_rows(compare({"a.txt": text}), "score", "points") == [[6, 2]]


def test_spreadsheet_error_is_not_a_comment(compare):
    with pytest.raises(UsageError, match="line 3, column return: '#DIV/0!' is not a number"):
        compare({"a.csv": "return\n1\n#DIV/0!\n3\n"}, step="row")


def test_gzipped_table_is_read(compare):
    assert get_rows(compare({"a.csv.gz": gzip.compress(CANONICAL.encode())}), "score") == [
        [1234.5],
        [-7.5],
    ]


@pytest.mark.parametrize("end", ["Café,Pong,1,30", "Café,Pong,1,3000,1.5e-"])
def test_truncated_last_line_is_skipped_with_a_note(compare, end):
    comparison = compare({"a.csv": CANONICAL + end})
    assert get_rows(comparison, "score") == [[1234.5], [-7.5]]
    assert (
        "The last line is truncated, and was skipped: logs/a.csv, line 6"
        in comparison.format_notes(5)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CANONICAL.replace(",1234.5", ""), "a.csv, line 3: 4 cells, but the header has 5"),
        (CANONICAL.replace("1234.5", "1,234.5"), "a.csv, line 3: 6 cells"),
        (
            "\n\n" + CANONICAL.replace("-2.25", "#DIV/0!"),
            "line 6, column return: '#DIV/0!' is not a",
        ),
        (
            CANONICAL.replace("-2.25", '"-2,25"'),
            "line 4, column return: '-2,25' has another decimal",
        ),
        (CANONICAL.replace("Pong,1,1000", "Pong,1,"), "line 4: a score has no step"),
        (CANONICAL.replace("Pong,1,1000", ",1,1000"), "line 4: the task cell is empty"),
        (CANONICAL.replace("seed", "return"), "two columns are named 'return'"),
        (CANONICAL.encode("utf-16"), "is not UTF-8 text"),
        ("step;return\n1;1.234\n", "line 2, column return: '1.234' could be 1.234 or 1234"),
        ("step,reward,success\n1,2,3\n", "could be reward, success: choose with --metric"),
        ("step,frames,reward\n1,2,3\n", "could be step, frames: choose with --step"),
        ("t_env,reward\n1,2\n2,3\n", "no step column.* or name t_env with --step"),
        ("reward\n1\n2\n", "give --step row"),
        ("method,lr,score\na,0.1,1\na,0.2,2\n", "name lr with"),
        ("seed,lr,step,score\n0,1,1,5\n0,2,1,6\n0,1,2,7\n0,2,2,8\n", "repeat for each lr"),
        ("algo,step,score\nq,1,5\nq,1,7\nq,2,9\nq,2,8\n", "could be runs or episodes"),
        ("task,score\nMean,1\n", "no rows of runs"),
        ("step,reward\n", "a header and no rows"),
    ],
)
def test_malformed_or_ambiguous_table_raises_an_error(compare, text, message):
    with pytest.raises(UsageError, match=message):
        compare({"a.csv": text})


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("step;return\n1;1.234\n", {"decimal": ","}, [["a", "unnamed", "", 1234]]),
        ("step,success\n1,85%\n", {}, [["a", "unnamed", "", 0.85]]),
        ("5000 24.7\n10000 30.8\n", {}, [["a", "unnamed", "", 30.8]]),
        ("# t_env loss\n5 2\n9 3\n", {"step": "t_env"}, [["a", "unnamed", "", 3]]),
        ("1 5 7\n2 6 8\n", {"step": "1", "metric": "3"}, [["a", "unnamed", "", 8]]),
        ("4\n6\n", {"step": "row", "final": "at:1"}, [["a", "unnamed", "", 4]]),
        ("4\n6\n", {"seed_column": "row"}, [["a", "unnamed", "1", 4], ["a", "unnamed", "2", 6]]),
        ("Wall time,Step,Value\n1.7e9,10,2\n1.8e9,20,3\n", {}, [["a", "unnamed", "", 3]]),
        (
            "Epoch\tAverageEpRet\tTotalEnvInteracts\n0\t7\t40\n",
            {"final": "at:40"},
            [["a", "unnamed", "", 7]],
        ),
        ("algo,steps,score\nq,9,5\nq,9,7\n", {}, [["q", "a", "#1", 5], ["q", "a", "#2", 7]]),
        ("step,tag,value\n1,loss,9\n1,return,2\n", {}, [["a", "unnamed", "", 2]]),
        (
            "algo,game,score\nNA,g,1\nNA,g,2\nNA,Mean,1.5\n",
            {},
            [["NA", "g", "#1", 1], ["NA", "g", "#2", 2]],
        ),
        (
            "step,seed_0,seed_1,mean\n1,2,4,3\n",
            {},
            [["a", "unnamed", "0", 2], ["a", "unnamed", "1", 4]],
        ),
        (
            "step,0,1\n1,2,4\n",
            {"wide": "{seed}"},
            [["a", "unnamed", "0", 2], ["a", "unnamed", "1", 4]],
        ),
        ("game,X,Y\ng,1,2\n", {"wide": "{method}"}, [["X", "g", "", 1], ["Y", "g", "", 2]]),
        (
            "algo,lr,score\nq,0.1,1\nq,0.2,2\n",
            {"method_column": ["algo", "lr"]},
            [["q, lr=0.1", "a", "", 1], ["q, lr=0.2", "a", "", 2]],
        ),
    ],
)
def test_table_layout_gives_the_expected_runs(compare, text, flags, expected):
    assert get_rows(compare({"a.txt": text}, **flags)) == expected


def test_chart_export_has_one_run_per_column(compare):
    names = [f'"{run} - eval/r{end}"' for run in ("q-0", "q-1") for end in ("", "__MIN", "__MAX")]
    files = {"a.csv": f'"Step",{",".join(names)}\n1,2,2,2,3,3,3\n2,4,4,4,"","",""\n'}
    assert get_rows(compare(files), "method", "score") == [["q-0", 2], ["q-1", 3]]
    comparison = compare(files, wide="{method}-{seed}")
    assert get_rows(comparison, "method", "seed", "metric") == [
        ["q", "0", "eval/r"],
        ["q", "1", "eval/r"],
    ]


@pytest.mark.parametrize(
    "text",
    [
        "t,frames,reward\n9,10,1\n9,20,2\nreward,t,frames,loss\n3,9,30,0\n6,9,40,0\n",
        "frames,reward\n10,1\nreward,frames\n2,20\n3,30\nframes,reward\n40,6\n",
        "frames,reward,a,b\n10,1,0,0\nreward,frames\n2,20\n30,3,0,0\n6,40\n",
        "Frames\t\t\tReward\n10\t\t\t\t1\n20\t\t2\n30\t3\n40\t\t\t6\n",
        "frames\tloss\treward\n10\t\t1\n20\t\t2\n30\t5\t3\n40\t\t6\n",
        "frames,reward,note\n10,1,a;b\n20,2,a;b\n30,3,c;d\n40,6,e;f\n",
    ],
    ids=["widened", "reordered", "interleaved", "aligned", "sparse TSV", "semicolons in cells"],
)
def test_every_row_is_read_under_its_header(compare, text):
    comparison = compare({"a.txt": text}, final="window:0:40")
    assert get_rows(comparison, "score", "points") == [[3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("step,score\n1,2\nstep,a,b,score\n2,0,0,3\n3,0,4\n", "line 5: 3 cells"),
        ("1,5\n2,6\nstep,score\n3,7\n", "line 1: data above the header on line 3"),
    ],
)
def test_row_without_a_matching_header_raises_an_error(compare, text, message):
    with pytest.raises(UsageError, match=message):
        compare({"a.csv": text})


@pytest.mark.parametrize("delimiter", ["\t", ",", " "])
def test_titles_of_several_tables_become_labels(compare, delimiter):
    table = "-----\nGame: {}\nstep|seed_0|seed_1\n1|0|0\n2|{}|{}\n\n".replace("|", delimiter)
    comparison = compare({"q.txt": table.format("up", 1, 2) + table.format("down", 3, 4)})
    expected = [["down", 3], ["down", 4], ["up", 1], ["up", 2]]
    assert get_rows(comparison, "task", "score") == expected


COUNTER, PARTIAL, ERRATIC = [10, 20, 30, 40, 50], [10, 20, 10, 20, 10], [7, 3, 9, 2, 8]


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"episode": ERRATIC, "timesteps_total": COUNTER}, "timesteps_total"),
        ({"iteration": range(5), "numEnvStepsSampled": COUNTER}, "numEnvStepsSampled"),
        ({"steps_this_iter": range(5), "frames_so_far": COUNTER}, "frames_so_far"),
        ({"frames_seen": PARTIAL, "frames_seen_lifetime": COUNTER}, "frames_seen_lifetime"),
        ({"frames": [4] * 5, "frames_done": COUNTER}, "frames_done"),
        ({"a/steps_done": COUNTER, "steps_done": COUNTER, "steps_per_s": range(5)}, "steps_done"),
        ({"grad_steps_done": range(5), "epoch": COUNTER}, "epoch"),
        ({"steps": ERRATIC, "episode": COUNTER}, "episode"),
        ({"step": [50] * 5, "episode": range(5)}, "step"),
        ({"step": COUNTER, "frames_done": range(5)}, "step"),
    ],
)
def test_step_column_is_the_cumulative_counter(compare, columns, expected):
    text = pd.DataFrame({"reward": range(5), **columns}).to_csv(index=False)
    assert get_rows(compare({"a.csv": text}), "step", "last_step") == [[expected, 50]]


def test_episode_lengths_that_reach_a_time_limit_are_not_the_step(compare):
    columns = {"episode": range(40), "steps": ERRATIC + [200] * 35, "reward": range(40)}
    comparison = compare({"a.csv": pd.DataFrame(columns).to_csv(index=False)})
    assert get_rows(comparison, "step", "score") == [["episode", 39]]


def test_summary_rows_are_not_seeds(compare):
    comparison = compare({"a.csv": "seed,score\n0,1\n1,3\nMean,2\nstd,1.4\n"})
    assert get_rows(comparison, "seed", "score") == [["0", 1], ["1", 3]]


def test_counter_of_evaluation_steps_is_not_chosen_for_its_section(compare):
    text = "explore/steps total,eval/steps total,eval/return\n100,5,1\n200,10,2\n"
    with pytest.raises(UsageError, match="could be explore/steps total, eval/steps total"):
        compare({"a.csv": text})


def test_aligned_tables_may_differ_in_their_run_counts(compare):
    text = "Env: a\nStep\t\tRun 1\n0\t\t\t1\n\nEnv: b\nStep\tRun 1\tRun 2\n0\t\t2\t3\n"
    per_task = compare({"q.txt": text}).per_task
    assert per_task[["task", "mean", "n_runs"]].to_numpy().tolist() == [["a", 1, 1], ["b", 2.5, 2]]


def test_empty_cells_of_a_widened_tsv_are_not_padding(compare):
    text = "step\tscore\n1\t2\nstep\tscore\tloss\n2\t\t9\n3\t4\t9\n"
    assert get_rows(compare({"a.tsv": text}), "score", "points") == [[4, 2]]


def test_table_of_text_beside_a_wide_table_is_skipped(compare):
    files = {"a.csv": "game,X\ng,1\n", "b.csv": "game,comment\ng,hard\n"}
    assert compare(files, wide="{method}").skipped["file"].tolist() == ["logs/b.csv"]


def test_error_names_only_the_competing_counters(compare):
    text = "reward,steps_done,frames_done,fps,frames_in_batch\n1,1,4,9,4\n2,2,8,7,4\n"
    with pytest.raises(UsageError, match="could be steps_done, frames_done: choose with --step"):
        compare({"a.csv": text})


def test_label_equal_to_a_column_name_does_not_start_a_header(compare):
    comparison = compare({"a.csv": "method,task,score\nq,t,1\nq,task,nan\nq,task,5\n"})
    assert comparison.inventory[["runs", "scored"]].to_numpy().tolist() == [[1, 1], [2, 1]]
