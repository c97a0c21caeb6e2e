"""A small file of each format other than a plain table."""

import gzip
import io
import json
import math
import struct

import numpy as np
import pandas as pd
import psutil
import pytest

import replaykit
from replaykit.comparison.readers import formats
from replaykit.comparison.readers.events import read_events
from replaykit.comparison.readers.types import ReaderOptions, ReaderWarnings
from replaykit.errors import UsageError


def serialize_arrays(array=None, **arrays):
    file = io.BytesIO()
    np.savez_compressed(file, **arrays) if arrays else np.save(file, array)
    return file.getvalue()


def group_scores(comparison):
    groups = comparison.scores.groupby(["method", "task"])["score"]
    return {"/".join(cell): scores.tolist() for cell, scores in groups}


@pytest.mark.parametrize(
    ("data", "flags", "expected"),
    [
        ({"s": [1, 2], "t": [3]}, {}, {"a/s": [1, 2], "a/t": [3]}),
        ({"x1": {"t": [1]}, "x2": {"t": [2]}}, {}, {"x1/t": [1], "x2/t": [2]}),
        ({"1": [1], "2": [3]}, {}, {"a/1": [1], "a/2": [3]}),
        ({"q": {"run_fast": [1], "run_slow": [3]}}, {}, {"q/run_fast": [1], "q/run_slow": [3]}),
        ({"t": [{"score": 1}], "s": [{}]}, {}, {"a/t": [1]}),
        ({"t": {"0": 1, "7": 2}}, {}, {"a/t": [1, 2]}),
        ({"t": {"x1": [1]}}, {"axes": "task,method,run"}, {"x1/t": [1]}),
        ({"q": [[1, 2], [3, 4]]}, {"axes": "method,run,task"}, {"q/0": [1, 3], "q/1": [2, 4]}),
        ({"step": [1, 2], "return": [5, 6]}, {}, {"a/unnamed": [6]}),
        ([{"task": "t", "xs": [1, 2], "ys": [y, y + 1]} for y in (1, 5)], {}, {"a/t": [2, 6]}),
        ([{"Agent": "q", "Iteration": i % 2, "Value": i} for i in range(4)], {}, {"q/a": [1, 3]}),
        ([{"step": 1, "eval": {"return": 4}}, {"step": 2, "loss": 9}], {}, {"a/unnamed": [4]}),
    ],
)
def test_json_layouts_give_the_expected_arms(compare, data, flags, expected):
    assert group_scores(compare({"a.json": json.dumps(data)}, **flags)) == expected


def test_missing_score_counts_as_an_unscored_run(compare):
    comparison = compare({"a.json": '{"t": [1, null, "n/a", 3]}'})
    assert comparison.inventory[["runs", "scored"]].to_numpy().tolist() == [[4, 2]]
    assert comparison.per_task["mean"].item() == 2


def test_truncated_json_line_is_skipped_with_a_note(compare):
    comparison = compare({"a.jsonl.gz": gzip.compress(b'{"step": 1, "score": 2}\n{"step": 2, "sc')})
    assert group_scores(comparison) == {"a/unnamed": [2]}
    assert "logs/a.jsonl.gz, line 2" in comparison.notes["subject"].tolist()


def test_crafter_score_covers_all_episodes_so_far(compare):
    episodes = [{"length": 10, "reward": 1, "achievement_a": n, "achievement_b": 0} for n in (3, 0)]
    files = {"stats.jsonl": "".join(f"{json.dumps(episode)}\n" for episode in episodes)}
    # The rates are 50% and 0% after both episodes, and 100% and 0% after the first.
    assert compare(files).scores["score"].item() == pytest.approx(math.sqrt(51) - 1)
    assert compare(files, final="at:10").scores["score"].item() == pytest.approx(math.sqrt(101) - 1)


def test_matrix_axes_require_a_pattern_or_axes(compare):
    files = {"q_big_game.npy": serialize_arrays([[1, 2], [3, 4]])}
    assert group_scores(compare(files, pattern="{method}_{task}.npy")) == {"q/big_game": [2, 4]}
    assert group_scores(compare(files, pattern="{method}_*", axes="task,run")) == {
        "q/0": [1, 2],
        "q/1": [3, 4],
    }
    with pytest.raises(UsageError, match="with --axes \\(2 of"):
        compare(files)


def test_monitor_files_are_workers_of_one_run(compare):
    def format_monitor(start, rows):
        return f'#{{"t_start": {start}, "env_id": "E-v0"}}\nR,L,T\r\n{rows}'

    files = {"q/0.monitor.csv": format_monitor(100, "1,10,1\r\n3,10,9\r\n")}
    files |= {
        "q/1.monitor.csv": format_monitor(105, "2,5,2\r\n"),
        "q/2.monitor.csv": format_monitor(100, ""),
    }
    comparison = compare(files)
    assert group_scores(comparison) == {"q/E-v0": [3]}
    assert comparison.task_curves[["step", "estimate"]].to_numpy().tolist() == [
        [10, 1],
        [15, 2],
        [25, 3],
    ]


@pytest.mark.parametrize(
    "text",
    [
        '"#{""t_start"": 1"," ""env_id"": ""E""}",\r\nr,l,t\r\n1.5,10,1.1\r\n2.5,10,2.2\r\n',
        '"#{""t_start"": 1, ""env_id"": ""E""}";;\r\nr;l;t\r\n1,5;10;1,1\r\n2,5;10;2,2\r\n',
    ],
)
def test_resaved_monitor_gives_the_same_run(compare, text):
    scores = compare({"q/monitor.csv": text}).scores
    assert scores[["task", "score", "last_step"]].to_numpy().tolist() == [["E", 2.5, 20]]


def test_evaluations_are_averaged_over_episodes(compare):
    comparison = compare(
        {"q/evaluations.npz": serialize_arrays(timesteps=[5, 10], results=[[1, 2], [3, 6]])}
    )
    assert group_scores(comparison) == {"q/unnamed": [4.5]}


def encode_events(start_time, *points):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter
    from tensorboard.util.tensor_util import make_tensor_proto

    writer = RecordWriter(file := io.BytesIO())
    for step, score in points:
        event = Event(wall_time=start_time, step=step)
        event.summary.value.add(tag="charts/episodic_return", simple_value=score)
        event.summary.value.add(tag="text", tensor=make_tensor_proto("words"))
        tensor = event.summary.value.add(tag="loss", tensor=make_tensor_proto(-float(score)))
        tensor.metadata.plugin_data.plugin_name = "scalars"
        writer.write(event.SerializeToString())
    return file.getvalue()


def test_event_files_of_a_directory_are_one_resumed_run(compare):
    pytest.importorskip("tensorboard")
    files = {
        "q/events.out.tfevents.9": encode_events(1, (0, 1), (10, 2), (20, 3), (30, 4)),
        "q/events.out.tfevents.2": encode_events(2, (20, 5), (40, 6), (50, 7))[:-3],
    }
    comparison = compare(files)
    assert comparison.task_curves["estimate"].tolist() == [1, 2, 5, 6]
    assert any("truncated" in note for note in comparison.notes["note"])
    assert group_scores(compare(files, metric="loss")) == {"q/unnamed": [-6]}


def test_dataframes_and_mappings_are_accepted():
    frame = pd.DataFrame({"algo": "q", "env": "t", "seed": [0, 1], "score": [1, 3]})
    for data in (
        frame,
        frame.set_index(["algo", "env"]),
        frame.convert_dtypes(),
        {"q": {"t": [1, 3]}},
    ):
        assert group_scores(replaykit.compare(data, reps=1, quiet=True)) == {"q/t": [1, 3]}


def test_unsupported_files_are_skipped_with_a_reason(compare):
    files = {
        "a.csv": "step,score\n1,2\n",
        "notes.txt": "We ran 5 seeds.\nAnd 2 more.\n",
        "model.pkl": "x",
    }
    files |= {
        "config.json": '{"lr": 1}',
        "b.npy": serialize_arrays(np.array([{}], object)),
        "c.csv": "",
    }
    assert compare(files).skipped.set_index("file")["reason"].to_dict() == {
        "logs/b.npy": "it contains pickled objects, which are never loaded",
        "logs/c.csv": "it is empty",
        "logs/config.json": "it contains settings",
        "logs/model.pkl": "it is not CSV, text, JSON, NumPy or TensorBoard events",
        "logs/notes.txt": "it is not a table of numbers",
    }


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("a.json", '{\n"t": [1,]}', "a.json, line 2: not JSON"),
        ("a.jsonl", '{"score": 1}\n{oops}\n', "a.jsonl, line 2: not JSON"),
        ("a.jsonl", '{"score": 1}\n{"score": 2\n{"score": 3}', "a.jsonl, line 2: not JSON"),
        ("a.jsonl", '{"score": 1}\r{oops}\r{"score": 3}', "not JSON"),
        ("a.json", '{"t": [1, "oops"]}', "'oops' is not a number"),
        ("a.json", '[{"xs": [1, 2], "ys": [1]}]', "1 of ys for 2 of xs"),
        ("a.csv.gz", gzip.compress(b"step,score\n1,2\n")[:-9], "cannot be decompressed"),
        ("a.npy", serialize_arrays([1.0, 2.0])[:-4], "is damaged"),
        ("a.csv", "1 2\n" * 300, "contains more than"),
        ("a.csv.gz", gzip.compress(b"1 2\n" * 300), "contains more than"),
        ("a.npz", serialize_arrays(t=np.zeros(300)), "contains more than"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_damaged_or_oversized_file_raises_an_error(compare, monkeypatch, name, contents, message):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UsageError, match=message):
        compare({name: contents})


def test_return_lists_at_increasing_steps_are_checkpoints(compare):
    lines = [{"step": 10, "returns": [1, 3]}, {"step": 20, "returns": [4, 6, 8]}]
    comparison = compare({"a.jsonl": "".join(json.dumps(line) + "\n" for line in lines)})
    assert comparison.scores[["score", "points", "last_step"]].to_numpy().tolist() == [[6, 2, 20]]


@pytest.mark.parametrize("row", [b"1,2\n", b"1 2\n", b"1  2\r", b"1, 2\r\n"])
def test_gzip_with_too_many_values_is_rejected_before_parsing(compare, monkeypatch, row):
    monkeypatch.setattr(formats, "MAX_COMPRESSED_VALUES", 100)
    assert len(compare({"a.csv.gz": gzip.compress(row * 50)}).scores) == 1
    with pytest.raises(UsageError, match="expands to more than 100 values"):
        compare({"a.csv.gz": gzip.compress(row * 51)})


@pytest.mark.parametrize("second_header", ["", '#{"t_start": 900}\nr,l,t\n'])
def test_appended_monitor_keeps_resumed_episodes_last(compare, second_header):
    def format_monitor(first_rows, resumed_rows):
        return f'#{{"t_start": 5}}\nr,l,t\n{first_rows}{second_header}{resumed_rows}'

    files = {
        "q/0.monitor.csv": format_monitor("1,1,10\n3,1,30\n", "5,1,2\n7,1,9\n"),
        "q/1.monitor.csv": format_monitor("2,1,20\n4,1,31\n", "6,1,5\n"),
    }
    comparison = compare(files)
    assert comparison.task_curves["estimate"].tolist() == [1, 2, 3, 4, 5, 6, 7]
    assert comparison.notes["note"].str.contains("resumed").sum() == 2


def test_run_in_two_formats_is_not_joined(compare):
    pytest.importorskip("tensorboard")
    files = {"3/events.out.tfevents.1": encode_events(1, (1, 5), (2, 6))}
    files["3/log.csv"] = "step,charts/episodic_return\n100,5\n200,6\n"
    with pytest.raises(UsageError, match=r"both logs/3/events.* and logs/3/log\.csv"):
        compare(files, pattern="{seed}/*")


def test_tag_of_both_scalars_and_histograms_is_read(compare):
    pytest.importorskip("tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter
    from tensorboard.util.tensor_util import make_tensor_proto

    writer = RecordWriter(file := io.BytesIO())
    values = [{"histo": {"num": 3}}, {"tensor": make_tensor_proto(np.ones((2, 3)))}]
    for step, value in enumerate([{"simple_value": 1}, *values, {"simple_value": 4}]):
        event = Event(step=step, summary={"value": [{"tag": "q", **value}]})
        writer.write(event.SerializeToString())
    scores = compare({"a/events.out.tfevents.1": file.getvalue()}).scores
    assert scores[["score", "points"]].to_numpy().tolist() == [[4, 2]]


def test_memory_does_not_grow_with_the_images_in_an_event_file(tmp_path):
    pytest.importorskip("tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event

    image = {"tag": "camera", "image": {"encoded_image_string": bytes(2**19)}}
    data = Event(summary={"value": [image]}).SerializeToString()
    with (path := tmp_path / "events.out.tfevents.1").open("wb") as file:
        file.writelines([struct.pack("<QI", len(data), 0), data, bytes(4)] * 200)  # 100 MiB
        file.write(encode_events(1, (1, 5))[:-1])
    process, resident_sizes = psutil.Process(), []
    notes = ReaderWarnings()
    # The truncated last event is noted while all earlier events would still be allocated.
    notes.add = lambda *_: resident_sizes.append(process.memory_info().rss)
    initial_size = process.memory_info().rss
    with pytest.raises(UsageError, match="no scalars"):
        read_events(path, ReaderOptions(), notes)
    assert resident_sizes[0] - initial_size < 50 * 2**20


SERIES = {"steps": [5, 15, 25], "values": [1, 2, 8], "timestamps": ["a", "b", "c"]}
POINTS = [{"step": step, "wins": wins} for step, wins in ((5, 1), (15, 2), (25, 8))]


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        ([point | {"last": {"returns": [1] * point["wins"]}} for point in POINTS], {}),
        ({"wins": [1, 2, 8], "at": [5, 15, 25], "epoch": [1], "w": [{"a": [1]}]}, {"step": "at"}),
        ({"wins": SERIES, "loss": {"steps": [1], "values": [0]}}, {}),
        ({"wins": SERIES, "loss": SERIES | {"steps": [1, 2, 3]}}, {}),
        ({"wins": [{"step": p["step"], "value": p["wins"]} for p in POINTS], "loss": [1]}, {}),
        ({"t": {"run_0": {"step": [5, 15, 25], "wins": [1, 2, 8], "sizes": [4]}}}, {}),
        ({"t": POINTS}, {}),
        ({"t": {"0": {f"epoch_{p['wins']}": p for p in POINTS[::-1]}}}, {}),
    ],
)
def test_metric_is_read_with_its_own_steps(compare, data, flags):
    scores = compare({"a.json": json.dumps(data)}, metric="wins", **flags).scores
    assert scores[["score", "points", "last_step"]].to_numpy().tolist() == [[8, 3, 25]]


@pytest.mark.parametrize(
    "data",
    [
        {"wins": SERIES, "loss": SERIES},
        {"eval": {"step": [1], "return": [2]}, "train": {"step": [1, 2], "return": [3, 4]}},
    ],
)
def test_series_and_sections_are_not_read_as_tasks(compare, data):
    with pytest.raises(UsageError, match=r"the metric could be .*: choose with --metric"):
        compare({"a.json": json.dumps(data)})


def test_axes_allow_a_task_with_the_name_of_a_metric(compare):
    data = {"p": {"reward": [1, 2], "maze": [3, 4]}}
    comparison = compare({"a.json": json.dumps(data)}, axes="method,task,run")
    assert group_scores(comparison) == {"p/reward": [1, 2], "p/maze": [3, 4]}


def test_axes_name_the_levels_above_curves(compare):
    data = {
        m: {"first": {t: {"xs": [1, 2], "ys": [0, len(m + t)]} for t in ("s", "tt")}}
        for m in ("p", "qqq")
    }
    comparison = compare({"a.json": json.dumps(data)}, axes="method,run,task")
    assert group_scores(comparison) == {"p/s": [2], "p/tt": [3], "qqq/s": [4], "qqq/tt": [5]}


@pytest.mark.parametrize("suite_name", ["suite", "env"])
def test_checkpoint_mappings_are_averaged_over_episodes(compare, suite_name):
    def create_run(score):
        return {"step_0": {"step_count": 70, "return": [0, 2 * score]}, "best": {"return": [99]}}

    suite = {
        "t": {"p": {"run_1": create_run(1), "run_2": create_run(2)}, "q": {"3": create_run(5)}}
    }
    comparison = compare({"a.json": json.dumps({suite_name: suite})})
    assert group_scores(comparison) == {"p/t": [1, 2], "q/t": [5]}
    assert set(comparison.scores["last_step"]) == {70}


def test_directory_of_metric_files_is_one_run(compare):
    files = {}
    for run, (stage, algorithm) in enumerate([("active", "p"), ("active", "q"), ("deleted", "q")]):
        files[f"7/{run}/meta.yaml"] = f"lifecycle_stage: {stage}\n"
        files[f"7/{run}/params/algo"] = algorithm
        files[f"7/{run}/metrics/test.wins"] = f"1700000000000 9 10\n1700000005000 {run}.5 20\n"
        files[f"7/{run}/metrics/train/loss"] = "1700000000000 3 10\n"
    comparison = compare(files, metric="test.wins")
    assert group_scores(comparison) == {"p/unnamed": [0.5], "q/unnamed": [1.5]}
    assert set(comparison.scores["last_step"]) == {20}


def test_run_directory_without_its_experiments_metric_is_unscored(compare):
    files = {}
    for run, metric in [("7/a", "wins"), ("7/b", "loss"), ("8/c", "loss")]:
        files |= {f"{run}/meta.yaml": "", f"{run}/metrics/{metric}": "1700000000000 3 10\n"}
    per_task = compare(files, metric="win*").per_task
    assert per_task[["method", "n_runs", "n_unscored"]].to_numpy().tolist() == [["7", 1, 1]]


def test_training_and_evaluation_logs_are_not_one_resumed_run(compare):
    files = {"0/train.csv": "step,score\n1,1\n2,1\n9,1\n", "0/eval.csv": "step,score\n5,7\n"}
    with pytest.raises(UsageError, match=r"both logs/0/eval\.csv and logs/0/train\.csv"):
        compare(files, pattern="{seed}/*")
    assert compare(files, pattern="{seed}/eval.csv").scores["score"].item() == 7


def test_crafter_score_is_cut_at_one_million_steps(compare):
    episodes = [{"length": 500_000, "achievement_a": count} for count in (1, 0, 1, 1)]
    files = {"stats.jsonl": "".join(f"{json.dumps(episode)}\n" for episode in episodes)}
    assert compare(files).scores["score"].item() == pytest.approx(50)
    assert compare(files, final="at:2M").scores["score"].item() == pytest.approx(75)
