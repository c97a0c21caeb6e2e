"""The manual's commands and snippets run, and its links resolve, and the API reference is complete.

Commands are parsed and their settings checked as they are written. Then each experiment is cut to
one short run a method, and figures are composed but not rendered.
"""

import ast
import json
import re
import shlex
import shutil
import subprocess
import textwrap
import tomllib
from contextlib import chdir
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from support import run_cli_in_process, train_pack

from replaykit.api import plot
from replaykit.core.tables import write_csv
from replaykit.report import analysis
from replaykit.sweep.execution_config import ExecutionConfig
from replaykit.sweep.pool import LocalPool
from replaykit.sweep.study import Experiment
from replaykit.training.settings import AgentSettings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

BLOCK = re.compile(
    r"(?m)^```(?P<language>\w*)\n(?P<fenced>(?s:.*?))^```"
    r"|^\n(?P<indented>(?: {4}.*\n\n?)+)"
    r"|`(?P<inline>[^`]+)`"
)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
COMMAND = re.compile(r"(?m)^(?:make|pip|replaykit) .*")
PLACEHOLDER = re.compile(r"(?<![\w=/-])[A-Z]{3,}\b(?!=)|^replaykit (?!list)\w+$")
"""Within a sentence, `replaykit status DIR` or `replaykit compare` only names a command."""
SHELL_VARIABLES = {"SCRATCH": ".", "SLURM_ARRAY_TASK_ID": "0", "SLURM_ARRAY_TASK_COUNT": "200"}

SCORES = pd.DataFrame(
    {"method": method, "task": "Pong", "seed": seed, "step": step, "score": step / 1e4 + seed}
    for method in ("SAC", "ours")
    for seed in range(2)
    for step in range(100_000, 1_100_000, 100_000)
)
PREREQUISITE_COMMANDS = {
    "results/raer/quick": "make reproduce-figure FIGURE=raer-2",
    "results/curious/quick": "make reproduce-figure FIGURE=curious-crafter",
    "plot triad-2": "make reproduce-figure",
}
"""Examples that read results, and the command that a reader would have run first."""
SHORT = {"batch_size": 4, "eval_episodes": 1, "max_eval_steps": 5, "episodes": 2}
SHORT |= {"batch_length": 16, "release_every": 4, "horizon": 2}
"""Upper limits, for whatever has a setting of that name."""
SHORT_EPISODE_OPTIONS = {
    "Crafter": {"length": 18},
    "dmc-": {"action_repeat": 50},
    "": {"max_episode_steps": 18},
}
"""What shortens episodes. The first two report statistics only when they end one themselves."""


def iter_examples(page):
    """Each Python snippet and shell command in order, with the text before it."""
    text = page.read_text("utf-8")
    for block in BLOCK.finditer(text):
        code = textwrap.dedent(block["fenced"] or block["indented"] or "").replace("\\\n", " ")
        if block["inline"] and not PLACEHOLDER.search(inline := " ".join(block["inline"].split())):
            code = inline
        if block["language"] == "python" or (
            block["indented"] and code.startswith(("from ", "import "))
        ):
            yield "python", code, text[: block.start()]
        else:
            yield from (("shell", line, "") for line in COMMAND.findall(code))


def shorten_settings(settings):
    limits = dict(SHORT)
    if isinstance(settings, AgentSettings):
        warmup = 20 * settings.envs
        limits |= {"warmup_steps": warmup, "steps": 2 * warmup, "updates_per_step": 4 / warmup}
        limits |= {"log_every": warmup, "eval_every": warmup, "discrepancy_every": 1}
        episode_options = next(
            options for name, options in SHORT_EPISODE_OPTIONS.items() if name in settings.env
        )
        settings = settings.replace(env_options=settings.env_options | episode_options)
    if getattr(settings, "held_out", None):
        settings = settings.replace(**{"held_out.since": 0, "held_out.windows": 1})
    return settings.replace(
        **{
            name: min(value, limit)
            for name, limit in limits.items()
            if (value := getattr(settings, name, None))
        }
    )


def create_short_runs(experiment, runs=Experiment.create_runs):
    first_labels = {}

    def is_first(labels):
        is_selected = not experiment.where or experiment.where(labels)
        return is_selected and first_labels.setdefault(labels.get("method"), labels) == labels

    for run in runs(replace(experiment, seeds=experiment.seeds[:1], where=is_first)):
        run.settings.check("cpu")
        yield replace(run, settings=shorten_settings(run.settings))


def save_numbers_only(drawing, directory, name, caption):
    assert len(drawing.numbers)
    write_csv(drawing.numbers, path := directory / f"{name}.csv")
    return path


class ManualRunner:
    """Follows the manual in a directory with the checkout's .gitignore and a user's files."""

    def __init__(self, directory):
        self.directory, self.done = directory, set()
        subprocess.run(["git", "init", "--quiet", directory], check=True)
        shutil.copy(ROOT / ".gitignore", directory)
        for (method, task, seed), rows in SCORES.groupby(["method", "task", "seed"]):
            (path := directory / "logs" / method / task / f"{seed}.csv").parent.mkdir(
                parents=True, exist_ok=True
            )
            rows[["step", "score"]].to_csv(path, index=False)
        for name in ("ours", "theirs"):
            (directory / f"{name}.json").write_text(json.dumps({"Pong": [1, 2], "Boxing": [3, 4]}))
        study = next(code for _, code, _ in iter_examples(ROOT / "docs" / "your-own-method.md"))
        (directory / "my_study.py").write_text(study, "utf-8")

    def prepare(self, code):
        for path, command in PREREQUISITE_COMMANDS.items():
            if path in code:
                self.run_shell(command)

    def run_python(self, code, preceding_text, namespace):
        if saved := re.search(r"`(\w+\.py)`:\s*$", preceding_text):
            (self.directory / saved[1]).write_text(code, "utf-8")
        else:
            with chdir(self.directory):
                exec(code, namespace)

    def run_shell(self, line):
        line = re.sub(r"\$(\w+)", lambda name: SHELL_VARIABLES[name[1]], line)
        program, *arguments = words = shlex.split(line, comments=True)
        if tuple(words) not in self.done:
            getattr(self, f"run_{program}")(arguments)
            self.done.add(tuple(words))

    def run_make(self, arguments):
        """Takes the recipe from make itself. Tests, linters and benchmarks are only looked up."""
        recipe = subprocess.check_output(
            ["make", "--dry-run", "--old-file=.venv/.installed", *arguments], cwd=ROOT, text=True
        )
        for line in re.findall(r"(?m)^\.venv/bin/(replaykit .*)", recipe):
            self.run_shell(line)

    def run_pip(self, arguments):
        named = re.findall(r"\w+", "".join(re.findall(r"\[.*\]", " ".join(arguments))))
        assert set(named) <= set(EXTRAS)

    def run_replaykit(self, arguments):
        if arguments[0] == "compare":
            arguments = [*arguments, "--no-figures"]
        if arguments[0] == "rank":  # Shortened runs are not comparable with the stored baselines.
            arguments = [*arguments, "--dry-run"]
        output = run_cli_in_process(*arguments, cwd=self.directory)
        assert "Not drawn" not in output or arguments[0] == "plot"
        for path in re.findall(r"(?m)^(?:Figure|Tables|Verdicts|Report): (.*)", output):
            assert (self.directory / path).exists()

    def list_unignored_files(self):
        listing = ["git", "ls-files", "--others", "--exclude-standard"]
        return subprocess.check_output(listing, cwd=self.directory, text=True).splitlines()


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    """All commands share one worker, as starting one costs more than these runs."""
    directory, pool = tmp_path_factory.mktemp("manual"), LocalPool(1)
    with pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(pool, "close", lambda: None)
        patch.setattr(ExecutionConfig, "create_executor", lambda *_: pool)
        patch.setattr(Experiment, "create_runs", create_short_runs)
        patch.setattr(plot, "SHIPPED_RESULTS", directory / "shipped")
        patch.setattr(analysis, "save_drawing", save_numbers_only)
        yield ManualRunner(directory)


@pytest.mark.parametrize("page", [p for p in PAGES if any(iter_examples(p))], ids=lambda p: p.stem)
def test_commands_and_snippets_run(page, runner, tmp_path):
    if page.stem == "tutorial":  # It compares everything in results/train.
        runner = ManualRunner(tmp_path)
    namespace = {"frame": SCORES}
    for kind, code, preceding_text in iter_examples(page):
        print(code)
        runner.prepare(code)
        if kind == "python":
            runner.run_python(code, preceding_text, namespace)
        else:
            runner.run_shell(code)


def test_probe_example_logs_its_column():
    examples = iter_examples(ROOT / "docs" / "agents.md")
    exec(next(code for _, code, _ in examples if "(Probe)" in code), namespace := {})
    (result,) = train_pack([shorten_settings(namespace["AGENT"])], [0])
    initial_norm, *_, final_norm = result.curves["weight_norm"]
    assert 0 < initial_norm != final_norm


def test_every_form_of_example_is_extracted(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "`replaykit plot` or `replaykit status DIR` is `make\nbench ARGS=replay`.\n\n"
        "    make test  # all\n    x = y + 1\n\nThen:\n\n    import a\n\n    a.b()\n\n"
        "```bash\n#SBATCH\nreplaykit run \\\n  a.py\n```\n\n```python\nif a:\n\n    b()\n```\n"
    )
    assert [(kind, code.split()) for kind, code, _ in iter_examples(page)] == [
        ("shell", ["make", "bench", "ARGS=replay"]),
        ("shell", ["make", "test", "#", "all"]),
        ("python", ["import", "a", "a.b()"]),
        ("shell", ["replaykit", "run", "a.py"]),
        ("python", ["if", "a:", "b()"]),
    ]


def test_git_ignores_what_a_quick_figure_writes(runner):
    runner.run_shell("make reproduce-figure")
    assert (runner.directory / "results/triad/quick/figures/triad-2.csv").exists()
    written = ("runs/", "results/triad/quick/")
    assert [file for file in runner.list_unignored_files() if file.startswith(written)] == []


def list_anchors(page):
    """The fragment that GitHub generates for each heading of `page`."""
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links_resolve_to_files_and_headings():
    links = [
        (page.parent / path if path else page, anchor)
        for page in [*PAGES, ROOT / "CHANGELOG.md", ROOT / "results" / "README.md"]
        for path, anchor in LINK.findall(page.read_text("utf-8"))
    ]
    assert [path for path, _ in links if not path.exists()] == []
    anchored_links = [(path, anchor) for path, anchor in links if anchor]
    assert anchored_links
    assert [link for link in anchored_links if link[1] not in list_anchors(link[0])] == []


def test_readme_links_to_every_page():
    paths = {ROOT / path for path, _ in LINK.findall((ROOT / "README.md").read_text("utf-8"))}
    assert set(PAGES) - paths == {ROOT / "README.md"}


@pytest.fixture(scope="module")
def public_names():
    """Each `module.name` of api.md. A row without a module has that of the previous row."""
    page, names, module = (ROOT / "docs" / "api.md").read_text("utf-8"), set(), None
    for row_module, cell in re.findall(r"(?m)^\|(?: `([\w.]+)`)? \| (`.*?) \|", page):
        module = row_module or module
        names |= {f"{module}.{name}" for name in re.findall(r"`(\w+)`", cell)}
    return names


def test_api_reference_names_import(public_names):
    assert len(public_names) > 100
    for name in public_names:
        resolve_name(":".join(name.rsplit(".", 1)))


def test_api_reference_lists_every_exported_name(public_names):
    exported_names = {
        f"{package}.{name}"
        for path in ROOT.glob("replaykit/**/__init__.py")
        for package in [".".join(path.parent.relative_to(ROOT).parts)]
        for name in getattr(import_module(package), "__all__", ())
    }
    assert "replaykit.replay.ReplayBuffer" in exported_names
    assert exported_names - public_names == set()


def test_api_reference_lists_every_name_in_the_manual(public_names):
    sources = [path.read_text("utf-8") for path in ROOT.glob("docs/examples/*.py")]
    sources += [code for page in PAGES for kind, code, _ in iter_examples(page) if kind == "python"]
    imported_names = {
        f"{node.module}.{alias.name}"
        for source in sources
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("replaykit")
        for alias in node.names
    }
    assert "replaykit.replay.Sampler" in imported_names
    assert imported_names - public_names == set()

    # Text may also name a module, such as `replaykit.stats`.
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    dotted_names = set(re.findall(r"\breplaykit(?:\.\w+)+", manual)) - public_names
    modules = {name.rpartition(".")[0] for name in public_names}
    assert dotted_names - modules == {"replaykit.agents"}
