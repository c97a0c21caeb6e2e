from io import StringIO
from types import SimpleNamespace

from rich.console import Console

from replaykit.sweep.progress import SweepProgress


def create_console():
    output, clock = StringIO(), SimpleNamespace(seconds=0.0)
    console = Console(file=output, force_terminal=False, get_time=lambda: clock.seconds)
    return console, output, clock


def create_resumed_task(directory, pack_id):
    (checkpoint_path := directory / f"{pack_id}.npz").touch()
    return SimpleNamespace(
        pack=SimpleNamespace(id=pack_id, estimated_cost=1000, runs=[None, None]),
        progress_file=directory / f"{pack_id}.json",
        checkpoint_path=checkpoint_path,
    )


def test_estimate_omits_the_resumed_work_of_a_pack_that_reports_later(tmp_path):
    console, output, clock = create_console()
    tasks = [create_resumed_task(tmp_path, pack_id) for pack_id in ("first", "second")]
    with SweepProgress([task.pack for task in tasks], console) as progress:
        for clock.seconds, index, fraction in ((100, 0, 0.5), (101, 1, 0.5), (111, 1, 0.75)):
            tasks[index].progress_file.write_text(str(fraction))
            progress.show(tasks)
    assert output.getvalue().splitlines()[1:] == [
        "[#####     ]  50%  0/4 runs",
        "[######    ]  62%  0/4 runs  0:00:30 left",
    ]


def test_log_lines_estimate_time_from_new_work_and_retain_preempted_progress(tmp_path):
    console, output, clock = create_console()
    task = create_resumed_task(tmp_path, "pack")
    with SweepProgress([task.pack], console) as progress:
        # The pack resumes at 50%, then does 12.5% in 10 s, so the last 37.5% needs 30 s.
        for clock.seconds, fraction in ((100, 0.5), (110, 0.625)):
            task.progress_file.write_text(str(fraction))
            progress.show([task])
            task.progress_file.unlink()
            progress.show([task])
        progress.record_completion(task)
        progress.show([])
    assert output.getvalue().splitlines() == [
        "[#####     ]  50%  0/2 runs",
        "[######    ]  62%  0/2 runs  0:00:30 left",
        "[##########] 100%  2/2 runs",
    ]
