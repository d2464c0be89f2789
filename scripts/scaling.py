"""Run a set-up and a solve on each of a list of rank counts, and write the times and efficiency as JSON and as a plot.

Strong scaling keeps the problem. Weak scaling grows a built-in one with the ranks, from its size at the first count.
Options that are not listed here go to scaling_run.py, which says what is measured.
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import scaling_run

# Each with the time that it compares. The first is what a user waits for.
EFFICIENCIES = {
    "efficiency": "total_seconds",
    "setup_efficiency": "setup_seconds",
    "solve_efficiency": "solve_seconds",
    "iteration_efficiency": "iteration_seconds",
}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_titles(titles: list[str]) -> None:
    print_row(*titles)
    print("|---" * len(titles) + "|")


def problem_for(options: argparse.Namespace, ranks: int) -> str:
    if options.mode == "strong":
        return options.problem
    kind, _, size = options.problem.partition(":")
    return f"{kind}:{max(1, round(int(size) * (ranks / options.ranks[0]) ** (1 / 3)))}"


def launch(options: argparse.Namespace, ranks: int, passed_on: list[str]) -> dict[str, Any]:
    """Return one job's report, or exit with what went wrong."""
    words = shlex.split(options.launcher) + ([] if "{ranks}" in options.launcher else ["-n", "{ranks}"])
    program, *arguments = (word.replace("{ranks}", str(ranks)) for word in words)
    found = shutil.which(program, path=os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]))
    if not found:
        sys.exit(f"the launcher {program} was not found")
    command = [found, *arguments, sys.executable, scaling_run.__file__, *passed_on, "--", problem_for(options, ranks)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, errors="replace") as job:
        try:
            output, _ = job.communicate(timeout=options.timeout)
        except subprocess.TimeoutExpired:
            job.terminate()  # a launcher passes this on to its ranks, which it could not do if it were killed
            sys.exit(f"the run on {ranks} rank(s) was ended after {options.timeout:g} s: raise --timeout")
    _, found_report, rest = output.rpartition(scaling_run.REPORT)
    if job.returncode or not found_report:
        sys.exit(f"{output}the run on {ranks} rank(s) failed with status {job.returncode}: {shlex.join(command)}")
    report = json.loads(rest.partition("\n")[0])
    if report["ranks"] != ranks:
        sys.exit(f"{ranks} rank(s) were asked for, but the job had {report['ranks']}: {shlex.join(command)}")
    return report


def efficiency(run: dict[str, Any], first: dict[str, Any], seconds: str) -> float:
    """Return the first run's rank-seconds for each row over this run's, which suits both modes."""
    costs = [report[seconds] * report["ranks"] / report["rows"] for report in (first, run)]
    return costs[0] / costs[1]


def remarks(run: dict[str, Any]) -> list[str]:
    flags = {"ranks share a GPU": run["shared_gpu"], "ranks share a core": run["shared_core"]}
    return [text for text, holds in {**flags, "not converged": not run["converged"]}.items() if holds]


def plot(study: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    runs, first = study["runs"], study["runs"][0]
    ranks, figure = [run["ranks"] for run in runs], Figure(figsize=(9, 4), layout="constrained")
    times, shares = figure.subplots(1, 2)
    for axes, key, label in [
        (times, "total_seconds", "set-up and solve"),
        (times, "solve_seconds", "solve"),
        (times, "setup_seconds", "set-up"),
        (times, "assembly_seconds", "assembly"),
        (shares, "efficiency", "of set-up and solve"),
        (shares, "solve_efficiency", "of the solve"),
        (shares, "setup_efficiency", "of the set-up"),
        (shares, "iteration_efficiency", "of one iteration"),
    ]:
        axes.plot(ranks, [run[key] for run in runs], marker="o", label=label)
    shares.axhline(1, color="grey", linewidth=0.8)
    times.set(ylabel="seconds", yscale="log")
    shares.set(ylabel="efficiency", ylim=(0, None))
    for axes in (times, shares):
        axes.set_xscale("log", base=2)
        axes.set_xticks(ranks, map(str, ranks))
        axes.set_xlabel("ranks")
        axes.legend()
    title = f"{study['mode'].capitalize()} scaling of {first['method']} on {study['problem']}, {first['device_name']}"
    figure.suptitle(title, parse_math=False)
    if notes := [f"{run['ranks']}: {' and '.join(remarks(run))}" for run in runs if remarks(run)]:
        figure.supxlabel("; ".join(notes), color="firebrick", fontsize="medium", wrap=True)
    figure.savefig(path, dpi=120)


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("mode", choices=["strong", "weak"])
    parser.add_argument("problem", help="a built-in problem such as poisson3d:128, or for strong scaling a file")
    parser.add_argument("--ranks", type=int, nargs="+", required=True, metavar="N")
    parser.add_argument("--launcher", default="mpiexec", help="with its options; `-n N` is added unless it has {ranks}")
    parser.add_argument("--output", metavar="STEM", help="write STEM.json and STEM.png (default: the mode)")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each job (default: 1800)")
    options, passed_on = parser.parse_known_args()
    scaling_run.parser().parse_args([*passed_on, "--", options.problem])
    options.ranks, options.output = sorted(set(options.ranks)), options.output or options.mode
    if options.ranks[0] < 1:
        parser.error("rank counts must be positive")
    if options.mode == "weak" and not scaling_run.is_built_in(options.problem):
        parser.error("weak scaling needs a built-in problem, such as poisson3d:128")
    if not os.access(Path(f"{options.output}.json").parent, os.W_OK):
        parser.error(f"cannot write {options.output}.json")
    if not find_spec("matplotlib"):
        parser.error("the plot needs matplotlib: install psbd's extra `plot`")
    return options, passed_on


def main() -> None:
    options, passed_on = parse()
    runs: list[dict[str, Any]] = []
    study = {"mode": options.mode, "problem": options.problem, "launcher": options.launcher, "runs": runs}
    titles = ["Ranks", "Problem", "Transport", "Iterations", "Set-up, s", "Solve, s"]
    titles += ["Efficiency", "Of the set-up", "Of the solve", "Of an iteration", "Remarks"]
    print_titles(titles)
    for ranks in options.ranks:
        runs.append(run := launch(options, ranks, passed_on))
        run["total_seconds"] = run["setup_seconds"] + run["solve_seconds"]
        run.update({name: efficiency(run, runs[0], seconds) for name, seconds in EFFICIENCIES.items()})
        figures = [f"{run[key]:.4f}" for key in ("setup_seconds", "solve_seconds")]
        figures += [f"{run[name]:.2f}" for name in EFFICIENCIES]
        print_row(ranks, run["problem"], run["transport"], run["iterations"], *figures, ", ".join(remarks(run)))
        # After every job, so that a later failure or the end of an allocation loses nothing.
        Path(f"{options.output}.json").write_text(json.dumps(study, indent=1), encoding="utf-8")
        plot(study, Path(f"{options.output}.png"))
    if any(run["shared_gpu"] or run["shared_core"] for run in runs):
        print("\nWhere ranks share a GPU or a core, the times say nothing about scaling.")
    print(f"\nWrote {options.output}.json and {options.output}.png")


if __name__ == "__main__":
    main()
