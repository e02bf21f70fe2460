"""Kill -9 every kind of job, and Snakemake itself, and compare the tables with an undisturbed run's.

python tests/kill_at_random.py [SEED]    # some minutes; not part of the test suite
"""

import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import yaml

from tracerfield.new_study import create

STAGES = [
    "boxes.solve_spectra", "boxes.simulate", "targets.make", "emulators.train", "validation.evaluate",
    "painting.paint", "posteriors.train", "posteriors.evaluate", "tables.write", "report.draw_contours",
    "report.draw_maps", "posteriors.repeat", "report.write_page",
]  # fmt: skip
# Snakemake and all its jobs are killed during these.
FATAL = ["boxes.simulate", "emulators.train", "painting.paint", "posteriors.train"]
AGAIN = ["targets.make", "emulators.train", "posteriors.train"]
SNAKEMAKE = [sys.executable, "-m", "snakemake", "--cores", "2", "--rerun-incomplete", "--keep-going"]


def new_study(folder):
    create(folder)
    settings = yaml.safe_load(Path(__file__).with_name("tiny.yaml").read_text()) | {"scenarios": ["3d-gxhi-free"]}
    settings["overrides"] = {"3d-gxhi-free": {"trainings": 2}}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings))
    return folder


def run(folder, victims=(), rng=None, durations=None):
    """Run Snakemake once, killing some victims. Returns its exit status, and how long each stage's job lived."""
    lived, fates = {}, {}
    with (folder / "output").open("a") as output:
        snakemake = psutil.Popen([*SNAKEMAKE, "--retries", "9"], cwd=folder, stdout=output, stderr=output)
    while snakemake.poll() is None:
        time.sleep(0.02)
        with suppress(psutil.Error):
            for process in snakemake.children(recursive=True):
                if (words := process.cmdline())[1:3] != ["-m", "tracerfield.stages"]:
                    continue
                stage, born, delay = words[3], *fates.setdefault(process.pid, (time.monotonic(), rng and rng.random()))
                lived[process.pid] = stage, time.monotonic() - born
                victim = next((victim for victim in victims if victim[0] == stage), None)
                # In the later part of its life, since the first is imports.
                if victim and lived[process.pid][1] > (0.3 + 0.6 * delay) * durations[stage]:
                    for doomed in [snakemake, *snakemake.children(recursive=True)] if victim[1] else [process]:
                        with suppress(psutil.Error):
                            doomed.kill()
                    victims.remove(victim)
                    print("Killed", "Snakemake during" * victim[1], stage, f"after {lived[process.pid][1]:.1f} s")
    return snakemake.wait(), {
        stage: min(age for name, age in lived.values() if name == stage) for stage, _ in lived.values()
    }


def tables(folder):
    return {path.name: path.read_bytes() for path in folder.glob("results/tiny/tables/*")}


def main(seed=0):
    with tempfile.TemporaryDirectory() as scratch:
        calm = new_study(Path(scratch, "calm"))
        status, durations = run(calm)
        assert status == 0, (calm / "output").read_text()
        victims = [(stage, False) for stage in STAGES + AGAIN] + [(stage, True) for stage in FATAL]
        rng, planned = random.Random(seed), len(victims)
        while victims:
            stormy = new_study(Path(tempfile.mkdtemp(dir=scratch)))
            while (status := run(stormy, victims, rng, durations)[0]) < 0:
                subprocess.run([*SNAKEMAKE, "--unlock", "--quiet"], cwd=stormy, check=True, capture_output=True)
            assert status == 0, (stormy / "output").read_text()
            assert tables(stormy) == tables(calm) != {}
            # Jobs that finished before their moment came are tried sooner, in another study.
            durations = {stage: seconds / 2 for stage, seconds in durations.items()}
        print(f"After {planned} kills, the {len(tables(calm))} tables are the same, byte for byte.")


if __name__ == "__main__":
    main(*sys.argv[1:])
