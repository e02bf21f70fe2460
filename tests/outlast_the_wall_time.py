"""On a private SLURM without GPUs, cancel one job and let a training outlast a wall time of one minute.

python tests/outlast_the_wall_time.py [EPOCHS]    # ten minutes; not part of the test suite
"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from kill_at_random import run, tables
from one_node_slurm import run_cancelling_a_job, running_slurm, study_folder, submitted


def main(epochs=1000):
    settings = yaml.safe_load(Path(__file__).with_name("tiny.yaml").read_text()) | {"scenarios": ["3d-gxhi-free"]}
    settings["inference"]["3d"] |= {"max_epochs": int(epochs), "patience": int(epochs), "learning_rate": 1e-6}
    with tempfile.TemporaryDirectory() as scratch, running_slurm() as environment:
        calm, stormy = (
            study_folder(Path(scratch, name), settings, gpu_request="none", max_hours=0.02) for name in "ab"
        )
        run_cancelling_a_job(stormy, environment)
        jobs = submitted(environment)
        ends = Counter((job["rule"], job["JobState"]) for job in jobs)
        print(ends)
        assert ends["train_posterior", "TIMEOUT"], "The training fitted in the wall time: give it more epochs."
        assert not any("TresPerNode" in job for job in jobs)
        assert run(calm)[0] == 0, (calm / "output").read_text()
        assert tables(stormy) == tables(calm) != {}
        print(f"The {len(tables(calm))} tables are those of an undisturbed local run, byte for byte.")


if __name__ == "__main__":
    main(*sys.argv[1:])
