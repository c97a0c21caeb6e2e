"""How fixtures.zip was written. It runs only at commit 5df52b0, with Python 3.11 and its pins.

finished/   an --out directory of study.py: the run store and the results directory
paused/     the same study, with every pack checkpointed after its 12th update
fields/     the curves and the paused store of fields_study.py
methods/    checkpoints of DQN with every named replay method, and the curves that followed
buffers/    the saved buffers of buffers.py, and the batches that followed
run_ids.json   a sample of the run ids of every built-in study, scale and experiment
"""

import json
import runpy
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import replaykit
from replaykit import catalog
from replaykit.commands.loading import load_study
from replaykit.files import write_json
from replaykit.methods import named_methods
from replaykit.settings import plain
from replaykit.state import save_state
from replaykit.sweep.execute import Sweep
from replaykit.sweep.execution import Execution
from replaykit.sweep.planner import UNLIMITED, Room
from replaykit.sweep.store import Store

SOURCE = Path(__file__).parent
STUDY = load_study(SOURCE / "study.py")[0]
PAUSE_UPDATE = 12


def start_and_pause(runs, seeds):
    job = runs[0].start(runs, seeds)
    while job.agent.updates < PAUSE_UPDATE:
        job.advance()
    return job


def write_paused_store(directory, study=STUDY):
    store = Store(directory / "runs")
    sweep = Sweep(study.scales["quick"][0].runs(), store, Execution())
    (store.root / "claims").mkdir(parents=True)
    for pack in sweep.plan(sweep.missing(), Room(1, UNLIMITED, UNLIMITED)):
        job = start_and_pause([r.settings for r in pack.runs], [r.entropy for r in pack.runs])
        pack_directory = store.pack_folder(pack.id)
        write_json(pack_directory / "members.json", [run.id for run in pack.runs])
        save_state({"job": job, "seconds": 1000.0}, pack_directory / "checkpoint.npz", pack.id)


def write_fields_stores(directory):
    path = SOURCE / "fields_study.py"
    replaykit.run(path, out=directory / "finished", workers=1)
    for name in ("results", "runs/records", "runs/policies"):
        shutil.rmtree(directory / "finished" / name)
    write_paused_store(directory / "paused", load_study(path)[0])


def write_method_checkpoints(directory):
    base = STUDY.scales["quick"][0].base.replace(n_step=1, eval_episodes=0)
    packs, expected = defaultdict(dict), []
    for name in named_methods():
        run = base.replace(replay=name)
        for index, weight in enumerate(run.replay.weights):
            if "hidden" in weight.fields:
                run = run.replace(**{f"replay.weights.{index}.hidden": (4,)})
        try:
            run.check("cpu")
        except replaykit.UsageError:
            continue
        packs[run.pack_key()][name] = run
    for index, pack in enumerate(packs.values()):
        job, results = start_and_pause(list(pack.values()), range(len(pack))), {}
        save_state(job, directory / f"{index}.npz")
        while not job.done:
            results |= job.advance()
        expected.append(
            {
                name: {"settings": plain(run), "curves": results[position].curves}
                for position, (name, run) in enumerate(pack.items())
            }
        )
    write_json(directory / "expected.json", expected)


def write_buffers(directory):
    module, expected = runpy.run_path(SOURCE / "buffers.py"), {}
    for name, buffer in module["create_buffers"]().items():
        module["run_steps"](buffer, range(31))
        buffer.save(directory / f"{name}.npz")
        expected[name] = module["run_steps"](buffer, range(31, 40))
    write_json(directory / "expected.json", expected)


def sample_run_ids():
    """Study/scale/experiment -> labels -> id, of at most 60 arms with their first seed."""
    run_ids = {}
    for name in catalog.study_names():
        for scale in catalog.SCALES:
            for experiment in load_study(name)[0].experiments(scale, seeds=[0]):
                runs = list(experiment.runs())
                run_ids[f"{name}/{scale}/{experiment.name}"] = {
                    ", ".join(map(str, run.labels.values())): run.id
                    for run in runs[:: -(-len(runs) // 60)]
                }
    return run_ids


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        replaykit.run(SOURCE / "study.py", out=root / "finished", workers=1)
        shutil.rmtree(root / "finished/results/formats/quick/figures")
        write_paused_store(root / "paused")
        write_fields_stores(root / "fields")
        write_method_checkpoints(root / "methods")
        write_buffers(root / "buffers")
        (root / "run_ids.json").write_text(json.dumps(sample_run_ids()))
        shutil.make_archive(SOURCE / "fixtures", "zip", root)
