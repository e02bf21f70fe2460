"""Time every stage beside its peer or baseline, on data made here. Use an idle machine."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from tabulate import tabulate

from benchmarks import boxes, catalogs, networks, projection, start_up, stored, survey, velocity
from benchmarks.timing import OURS, Race, Setup, Times, run
from tracerfield.learning.network import best_device
from tracerfield.machine import cores, has_bfloat16

GROUPS = {
    "boxes": boxes.box_races,
    "fields": boxes.field_races,
    "reading": stored.reading_races,
    "painting": networks.painting_races,
    "training": networks.training_races,
    "posteriors": networks.posterior_races,
    "survey": survey.survey_races,
    "catalogs": catalogs.list_catalog_cases,
    "velocity": velocity.velocity_races,
    "start-up": start_up.start_up_races,
}
HEADERS = ["Stage", "Size", "Per", "Ours, s", "Peer or baseline", "Its time, s", "Its time / ours"]


def table_rows(race: Race, times: Times) -> Iterator[list[object]]:
    """One for each peer."""
    ours, peers = times[OURS], [(name, time, time / times[OURS]) for name, time in times.items() if name != OURS]
    for peer in peers or [(None, None, None)]:
        yield [race.stage, race.size or None, race.unit, ours, *peer]


def main() -> None:
    """Print the table and, after a whole run, the projected cost of the paper's study."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--threads", type=int, default=cores())
    parser.add_argument("--fastpm", type=Path, help="the C FastPM's executable, which is run by mpirun")
    parser.add_argument("--scratch", type=Path, default=".", help="a folder on the disk to be timed")
    parser.add_argument("--quick", action="store_true", help="only the smallest size of each stage")
    arguments = parser.parse_args()
    if arguments.fastpm and not arguments.fastpm.is_file():
        parser.error(f"there is no file {arguments.fastpm}")
    device = best_device().type
    rows, rates, missing = [], {}, set()
    with tempfile.TemporaryDirectory(prefix=".benchmark-", dir=arguments.scratch) as folder:
        fastpm = arguments.fastpm and arguments.fastpm.resolve()
        setup = Setup(arguments.threads, device, Path(folder).resolve(), fastpm, arguments.quick)
        for race in (race for group in arguments.only for race in GROUPS[group](setup)):
            times, wanting = run(race, setup.threads)
            missing.update(wanting)
            print(race.stage, race.size, {name: f"{time:.3g}" for name, time in times.items()}, file=sys.stderr)
            if OURS in times:
                rows += table_rows(race, times)
                rates[race.stage, race.size] = times[OURS]

    gpu = torch.cuda.get_device_name() if device == "cuda" else "no GPU"
    print(f"{setup.threads} threads, {'with' if has_bfloat16() else 'no'} bfloat16, {gpu}, torch {torch.__version__}\n")
    print(tabulate(rows, HEADERS, "github", floatfmt=".3g"))
    if missing:
        print(f"\nSome entries did not run, for want of: {', '.join(sorted(missing))}.")
    if (
        not arguments.quick
        and set(arguments.only) == set(GROUPS)
        and missing <= {"Pk_library", "zarr", "classy", "pydantic", "pyarrow"}
    ):
        costs = list(projection.hours(rates, device))
        total = ("All", "", sum(hours for *_, hours in costs))
        print(f"\n{tabulate([*costs, total], ['size=full recipe=paper', 'Counted', 'Hours'], 'github', '.1f')}")


if __name__ == "__main__":
    main()
