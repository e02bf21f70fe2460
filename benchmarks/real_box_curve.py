"""The result against the number of real training boxes, with and without emulation.

Run it in a study's directory, with Snakemake's arguments for that study, --config last:

    python -m benchmarks.real_box_curve --boxes 50 150 300 -- --cores 2 --configfile FILE --config KEY=VALUE

Each point is a study of its own, whose emulator also learns from only that many boxes. All share their dark matter.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from math import sqrt
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from tracerfield.overview import study_of
from tracerfield.storage.figures import save_figures
from tracerfield.storage.files import read_json

COLUMNS = [
    *("boxes", "training", "summaries", "gain", "log_prob_error", "gain_over_targets", "gain_over_targets_error"),
    *("coverage_68", "omega_m_relative_error"),
]
LABELS = {"targets": "real boxes alone", "final": "with emulation"}


def run_point(scenario: str, box_count: int, arguments: Sequence[str]) -> pd.DataFrame:
    """Return the transfer test of `scenario` with `box_count` training boxes, running its study if need be."""
    study = study_of(arguments)
    all_boxes = len(study.tuning_targets(scenario).training_rows)
    if box_count != all_boxes:
        # A smaller set gets more epochs, so that its emulator is not short of steps.
        epochs = round(study.settings.emulator.max_epochs * sqrt(all_boxes / box_count))
        emulator = f"emulator={{max_training_boxes: {box_count}, max_epochs: {epochs}, patience: {epochs}}}"
        arguments = [*arguments, f"name={study.settings.name}-{box_count}", emulator]
    metrics = study_of(arguments).folder / "scenarios" / scenario / "metrics.json"
    subprocess.run([sys.executable, "-m", "snakemake", metrics, *arguments], check=True, stdout=sys.stderr)
    rows = pd.DataFrame(read_json(metrics)["transfer"])
    return rows.assign(boxes=box_count, gain=rows.log_prob - rows.prior_log_prob)[COLUMNS]


def draw_curve(table: pd.DataFrame) -> Figure:
    """Return a panel of the gain against the number of boxes, for each kind of summaries."""
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    panels = figure.subplots(1, table.summaries.nunique(), sharey=True, squeeze=False)[0]
    for axes, (summaries, rows) in zip(panels, table.groupby("summaries", sort=False), strict=True):
        for training, label in LABELS.items():
            points = rows[rows.training == training]
            axes.errorbar(points.boxes, points.gain, points.log_prob_error, marker="o", capsize=3, label=label)
        title = "From maps" if summaries == "maps" else "From catalogues"
        axes.set(title=title, xscale="log", xlabel="Real training boxes")
        axes.set_xticks(points.boxes, map(str, points.boxes))
        axes.minorticks_off()
    panels[0].set(ylabel="Gain over the prior, nats")
    panels[0].legend(frameon=False)
    return figure


def main() -> None:
    """Print the table, and write it with its figure beside those of the whole study."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scenario", default="3d-g-free")
    parser.add_argument("--boxes", type=int, nargs="+", default=[50, 150, 300])
    parser.add_argument("arguments", nargs="+", help="Snakemake's, after --")
    options = parser.parse_args()
    study = study_of(options.arguments)
    if not (tuning := study.tuning_targets(options.scenario)):
        parser.error(f"{options.scenario} is not fine-tuned on target boxes in this study")
    counts = sorted({*options.boxes, len(tuning.training_rows)})
    table = pd.concat(run_point(options.scenario, count, options.arguments) for count in counts)
    directory = Path(study.folder)
    save_figures({"real_box_curve": draw_curve(table)}, directory / "figures")
    table.to_csv(directory / "real_box_curve.csv", index=False)
    print(table.to_markdown(index=False, floatfmt=".3g"))


if __name__ == "__main__":
    main()
