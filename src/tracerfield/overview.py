"""`tracerfield plan` and `tracerfield status`. Snakemake says which jobs remain; the rest is read from disk."""

import csv
import subprocess
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

from snakemake.cli import parse_args, parse_config
from tabulate import tabulate

from tracerfield.errors import TracerfieldError
from tracerfield.machine import cores
from tracerfield.pace import speed_here
from tracerfield.settings.config import merged
from tracerfield.settings.config_file import CONFIG, read_config
from tracerfield.settings.cost_model import GB
from tracerfield.settings.costs import cost, uses_gpu
from tracerfield.settings.study import SERIAL_RULES, Study
from tracerfield.storage.layout import HEARTBEAT_SECONDS, benchmark_of, log_of

STATES = ("done", "running", "failed", "waiting")
RULES = (
    "spectra",
    "simulate",
    "targets",
    "train_emulator",
    "evaluate_emulator",
    "paint",
    "train_posterior",
    "repeat_training",
    "evaluate_posterior",
    *(f"velocity_{name}" for name in ("spectra", "boxes", "posterior", "flow", "tests")),
    *SERIAL_RULES,
)
CORE_HOURS = "Core hours"
# The total of these columns is their largest value.
PEAKS = LONGEST, MEMORY = "Longest, h", "Memory, GB"


class Job(NamedTuple):
    """One job of the study, by its first output."""

    rule: str
    output: Path
    done: bool


def plan(arguments: Sequence[str]) -> str:
    """What remains of the study that `snakemake ARGUMENTS` would run."""
    study, by_rule = study_of(arguments), _jobs(arguments)
    # A cluster's nodes need not be like this machine.
    speed = cache(speed_here) if study.settings.cluster is None else lambda: 1.0
    rows = [_plan_row(study, rule, jobs, speed) for rule, jobs in by_rule.items()]
    total = {name: (max if name in PEAKS else sum)(row[name] for row in rows) for name in list(rows[0])[1:-1]}
    table = tabulate([*rows, {"Stage": "all", **total}], "keys", floatfmt=",.3f", intfmt=",")
    settings = study.settings
    lines = [f"{study.folder}: engine {settings.engine}, painting in {study.precision}.", "", table, ""]
    lines.append("Hours, disk and files are those of the jobs that remain; memory is that of the largest job.")
    if settings.cluster is None:
        minutes = 60 * max(total[CORE_HOURS] / cores(), total[LONGEST])
        lines.append(f"On this machine's {cores()} cores, that is about {minutes:,.0f} minutes.")
    return "\n".join(lines)


def status(arguments: Sequence[str]) -> str:
    """How many jobs of each rule are in each state, and why each failed one failed."""
    rows, failures = [], []
    for rule, jobs in _jobs(arguments).items():
        states = list(map(state_of, jobs))
        counts = Counter(state for state, _ in states)
        rows.append([rule, *(counts[state] for state in STATES)])
        failures += [
            f"{rule}: {why}\n    {log_of(job.output)}" for job, (_, why) in zip(jobs, states, strict=True) if why
        ]
    return "\n\n".join([tabulate(rows, ["Stage", *map(str.capitalize, STATES)]), *failures])


def state_of(job: Job) -> tuple[str, str]:
    """One of `STATES` and, for a failure, its cause."""
    log, record = log_of(job.output), benchmark_of(job.output)
    # Snakemake writes the record when a job has succeeded. It calls a failed job done if nothing needs its output.
    untried = not log.exists() or (record.exists() and record.stat().st_mtime >= log.stat().st_mtime)
    if untried or (job.done and job.output.exists()):
        return "done" if job.done else "waiting", ""
    text = log.read_text(errors="replace")
    if "Error: " in text or "Traceback" in text:
        last_line = text.strip().splitlines()[-1]
        return "failed", last_line if "Traceback" in text else last_line.rpartition("Error: ")[2]
    # Generous, since a shared file system shows a change late.
    if time.time() - log.stat().st_mtime < 6 * HEARTBEAT_SECONDS:
        return "running", ""
    return "failed", "It was killed, as happens at the wall time, out of memory, or when it is cancelled."


def _jobs(arguments: Sequence[str]) -> dict[str, list[Job]]:
    """By rule, in the order of the stages."""
    command = [sys.executable, "-m", "snakemake", *arguments, "--summary", "--nolock", "--rerun-incomplete", "--quiet"]
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise TracerfieldError(answer.stderr.strip().removeprefix("Error: "))
    found: dict[tuple[Any, ...], Job] = {}
    for row in csv.DictReader(answer.stdout.splitlines(), delimiter="\t"):
        rule, output = row["rule"], Path(row["output_file"])
        several_in_a_folder = output.suffix == ".zarr" or rule == "evaluate_emulator"
        identity = rule, rule in SERIAL_RULES or output.parent, several_in_a_folder and output.stem
        found.setdefault(identity, Job(rule, output, row["plan"] == "no update"))
    by_rule = defaultdict(list)
    for job in sorted(found.values(), key=lambda job: RULES.index(job.rule)):
        by_rule[job.rule].append(job)
    return by_rule


def study_of(arguments: Sequence[str]) -> Study:
    """With the settings laid over one another as Snakemake does."""
    if not CONFIG.is_file():
        raise TracerfieldError(f"There is no {CONFIG} here. Run this in the study's folder.")
    options = parse_args(list(arguments))[1]
    layers = [read_config(Path(path)) for path in (CONFIG, *(options.configfile or ()))]
    try:
        return Study(reduce(merged, [*layers, parse_config(options.config)]))
    except ValueError as error:  # also that of a malformed --config
        raise TracerfieldError(str(error)) from None


def _plan_row(study: Study, rule: str, jobs: Sequence[Job], speed: Callable[[], float]) -> dict[str, Any]:
    threads = study.threads(rule)
    costs = {job: cost(study, rule, *_place(job)) for job in jobs}
    records = {job: _record(job) for job in jobs if job.done and benchmark_of(job.output).exists()}
    # Finished jobs show how far off the estimates are, on this hardware and for this study.
    expected = sum(costs[job].seconds(threads) for job in records)
    pace = sum(seconds for seconds, _ in records.values()) / expected if records else 1 / speed()
    left = [costs[job] for job in jobs if not job.done]
    hours = [pace * job.seconds(threads) / 3600 for job in left]
    memory = max([memory for _, memory in records.values()], default=0) or max(job.memory for job in costs.values())
    return {
        "Stage": rule,
        "Jobs": len(jobs),
        "Done": len(jobs) - len(left),
        CORE_HOURS: float(threads * sum(hours)),
        "GPU hours": float(sum(hours) * uses_gpu(study, rule)),
        LONGEST: max(hours, default=0.0),
        MEMORY: memory / GB,
        "Disk, GB": sum(job.disk for job in left) / GB,
        "Files": sum(job.files for job in left),
        "Times and memory": f"measured on {len(records)}" if records else "estimated",
    }


def _place(job: Job) -> tuple[str, str]:
    """The store or the scenario of a job, and which of its jobs it is."""
    path = job.output
    return (path.parts[-4], path.parent.name) if job.rule == "repeat_training" else (path.parent.name, path.stem)


def _record(job: Job) -> tuple[float, float]:
    """Seconds, and peak bytes, which are 0 for a job too short to be sampled."""
    record = next(csv.DictReader(benchmark_of(job.output).read_text().splitlines(), delimiter="\t"))
    return float(record["s"]), 2**20 * float(record["max_rss"].replace("NA", "0").replace("-", "0"))
