"""Run the benchmarks whose names start with any given word, and update docs/performance.md."""

import argparse
import importlib
import json
import pkgutil
import re
from dataclasses import replace
from statistics import median
from typing import Any

import benchmarks.cases
from benchmarks.harness import ROOT, Case, measure_sides
from replaykit.sweep.pool import WORKER_ENVIRONMENT
from replaykit.sweep.record import describe_hardware

RESULTS = ROOT / "benchmarks" / "results.json"
PAGE = ROOT / "docs" / "performance.md"
HEADER = (
    "| Benchmark | Work | replaykit | Beside | Its rate | Ratio (range) | Start-up, s |\n"
    "|---|---|---|---|---|---|---|"
)


def run_case(case: Case, rounds: int) -> dict[str, Any]:
    # Peers get the same single thread and the same allocator settings as our workers.
    sides = [case.subject, *case.baselines]
    timings = measure_sides(sides, rounds, WORKER_ENVIRONMENT)
    return {
        "work": case.description,
        "unit": case.unit,
        "hardware": describe_hardware(),
        "sides": [
            {
                "label": side.label,
                "rates": [float(f"{rate:.4g}") for rate in timing.rates],
                "start_seconds": round(timing.start_seconds, 1),
            }
            for side, timing in zip(sides, timings, strict=True)
        ],
    }


def format_rows(name: str, result: dict[str, Any]) -> list[str]:
    def format_rate(side: dict[str, Any]) -> str:
        value = median(side["rates"])
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"

    subject, *baselines = result["sides"]
    lines: list[str] = []
    for baseline in baselines:
        ratios = [a / b for a, b in zip(subject["rates"], baseline["rates"], strict=True)]
        cells = [
            f"`{name}`",
            f"{result['work']} ({subject['label']})",
            f"{format_rate(subject)} {result['unit']}/s",
            baseline["label"],
            format_rate(baseline),
            f"**{median(ratios):.2f}×** ({min(ratios):.2f}–{max(ratios):.2f})",
            f"{subject['start_seconds']} / {baseline['start_seconds']}",
        ]
        lines.append(f"| {' | '.join(['', '', '', *cells[3:]] if lines else cells)} |")
    return lines


def record_results(results: dict[str, Any]) -> None:
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    machines = "; ".join(sorted({result["hardware"] for result in results.values()}))
    table = [
        HEADER,
        *(row for name, result in results.items() for row in format_rows(name, result)),
    ]
    block = "\n".join(
        ["<!-- bench -->", f"Measured on: {machines}.", "", *table, "<!-- /bench -->"]
    )
    page = PAGE.read_text("utf-8")
    PAGE.write_text(re.sub("(?s)<!-- bench -->.*<!-- /bench -->", lambda _: block, page), "utf-8")


def main() -> None:
    cases = {case.name: case for case in collect_cases()}
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(cases)}")
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-record", action="store_true", help="only print")
    arguments = parser.parse_args()
    selected_cases = [
        case for name, case in cases.items() if name.startswith(tuple(arguments.names))
    ]
    if not selected_cases:
        parser.error(f"no benchmark has such a name: choose from {', '.join(cases)}")
    print(HEADER)
    for case in selected_cases:
        unavailable = [side for side in case.baselines if side.find_python() is None]
        for side in unavailable:
            print(f"{case.name}: skipped {side.label}, as .venv-peers/{side.peer} is not installed")
        baselines = [side for side in case.baselines if side not in unavailable]
        if not baselines:
            continue
        result = run_case(replace(case, baselines=baselines), arguments.rounds)
        print(*format_rows(case.name, result), sep="\n", flush=True)
        if not (arguments.no_record or unavailable):
            results = json.loads(RESULTS.read_bytes()) | {case.name: result}
            record_results({name: results[name] for name in cases if name in results})


def collect_cases() -> list[Case]:
    modules = pkgutil.iter_modules(benchmarks.cases.__path__, "benchmarks.cases.")
    return [case for module in modules for case in importlib.import_module(module.name).CASES]


if __name__ == "__main__":
    main()
