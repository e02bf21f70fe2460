"""Studies at the size of tiny.yaml, and the commands that run them."""

import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import yaml

ROOT = Path(__file__).parent.parent
TINY = yaml.safe_load((ROOT / "tests/tiny.yaml").read_text()) | {"camels_table": "table.txt"}
TABLE = """#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed
LH_0 0.19 0.91 0.6 1.6 0.5 1.0 0
LH_1 0.41 0.69 1.6 0.6 2.0 0.5 1
LH_2 0.30 0.80 1.0 1.0 1.0 2.0 2
LH_3 0.35 0.85 0.8 1.2 1.5 0.7 3
LH_4 0.25 0.75 1.2 0.8 0.7 1.5 4
LH_5 0.33 0.78 0.9 1.1 1.2 1.2 5
"""


def checkout(folder):
    for name in ("workflow", "envs", "profiles", "examples"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / "Snakefile", folder)
    (folder / "slurm").symlink_to((ROOT / "slurm").readlink())
    (folder / "config.yaml").write_text(yaml.safe_dump(TINY))
    (folder / "table.txt").write_text(TABLE)
    return folder


def snakemake(folder, *arguments, fails=False):
    command = [sys.executable, "-m", "snakemake", "--cores", "2", *arguments]
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert bool(done.returncode) == fails, done.stdout
    return done.stdout


def planned(folder, *arguments):
    return Counter(re.findall(r"^(?:local)?rule (\w+):", snakemake(folder, "-n", *arguments), re.MULTILINE))


def command(folder, *arguments):
    launch = [sys.executable, "-c", "from tracerfield.cli import main; main()"]
    return subprocess.run([*launch, *arguments], cwd=folder, capture_output=True, text=True)
