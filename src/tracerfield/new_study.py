"""`tracerfield init`: a folder in which `snakemake` runs the installed package's workflow."""

import shutil
from pathlib import Path

from tracerfield.errors import TracerfieldError

# In the repository, its entries are links to the files at the top; a wheel holds copies.
TEMPLATE = Path(__file__).with_name("template")
SNAKEFILE = """# The rules are those of the installed tracerfield. The settings are in config.yaml.
from tracerfield.new_study import TEMPLATE


include: TEMPLATE / "Snakefile"


# An included file cannot choose this.
workflow.default_target = "all"
"""


def create(folder: Path) -> None:
    """Write the files that a user edits. Nothing that exists is replaced."""
    names = ("Snakefile", "config.yaml", "examples", "profiles/slurm", "slurm")
    if taken := [name for name in names if (folder / name).exists() or (folder / name).is_symlink()]:
        raise TracerfieldError(f"{folder} already has {', '.join(taken)}. Choose another folder.")
    for name in ("examples", "profiles/slurm"):
        shutil.copytree(TEMPLATE / name, folder / name, copy_function=shutil.copyfile)
    # Snakemake does not look for a profile in profiles/.
    (folder / "slurm").symlink_to("profiles/slurm")
    shutil.copyfile(TEMPLATE / "config.yaml", folder / "config.yaml")
    (folder / "Snakefile").write_text(SNAKEFILE)
