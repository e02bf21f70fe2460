import os
import platform
import sys
from contextlib import contextmanager
from pathlib import Path

from tracerfield.errors import TracerfieldError
from tracerfield.machine import JOB_ENVIRONMENT
from tracerfield.new_study import TEMPLATE
from tracerfield.preflight import require_current_posteriors, require_sources
from tracerfield.settings.config import merged
from tracerfield.settings.config_file import CONFIG, read_config
from tracerfield.settings.requests import resources as requests
from tracerfield.settings.scenarios import SCENARIOS
from tracerfield.settings.sources import LOCATION
from tracerfield.settings.study import CHECKPOINTS, COMPANION, IDEAL, Study
from tracerfield.settings.velocity.jobs import PAGES as VELOCITY_PAGES
from tracerfield.settings.velocity.sections import SCENARIOS as VELOCITY_SCENARIOS
from tracerfield.storage.layout import BLOCK, FAMILIARITY, NO_CUBES, STORE, benchmark_of, log_of
from tracerfield.suites import quijote


@contextmanager
def faults_explained():
    try:
        yield
    except TracerfieldError as error:
        sys.exit(f"Nothing was run. Please correct this:\n{error}")


with faults_explained():
    # --config and --configfile are laid over config.yaml. Only with the latter may it be missing.
    named = [read_config(Path(path)) for path in workflow.overwrite_configfiles or ()]
    config.update(merged(read_config(CONFIG) if CONFIG.exists() or not named else {}, config))
    study = Study(config)
    if workflow.is_main_process:
        require_sources(study)
        require_current_posteriors(study)
        for caution in study.cautions:
            print(f"Warning: {caution}", file=sys.stderr)

# Jobs use this Python, whether or not its environment is activated.
os.environ.update(PATH=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
os.environ.update(JOB_ENVIRONMENT | dict(os.environ))
# For the scripts in envs/.
os.environ.update(TRACERFIELD_PACKAGE=str(TEMPLATE.parent))
os.environ[LOCATION] = study.settings.camels or ""
os.environ[quijote.LOCATION] = str(study.velocity.root or "")
if "downloads" not in workflow.global_resources:
    workflow.register_resource("downloads", 2)
if workflow.remote_exec:
    # numba's cache takes no lock, so nodes must not share one.
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    os.environ.setdefault("NUMBA_CACHE_DIR", str(cache / "tracerfield" / platform.node()))

SITE = Path("profiles/slurm/site.yaml")
OUT = study.folder
ENVIRONMENT = "../../envs/tracerfield.yaml"
ENGINE_ENVIRONMENT = "../../envs/fastpm.yaml" if study.settings.engine == "fastpm" else ENVIRONMENT
VELOCITY_ENVIRONMENT = "../../envs/fastpm.yaml" if study.velocity.engine == "fastpm" else ENVIRONMENT

# Snakemake reruns every job whose command changes, so all that can vary is in the params.
RUN_STAGE = (
    "python3 -m tracerfield.stages {params.stage} {params.job:q} {output.main:q} --threads {threads} 2>&1 | tee {log:q}"
)


wildcard_constraints:
    key="[0-9a-f]+",
    block=BLOCK,
    contents=f"({NO_CUBES})?",
    checkpoint="|".join(CHECKPOINTS),
    scenario="|".join(SCENARIOS),
    run=rf"\d+-\d+|{IDEAL}|{COMPANION}",


def as_json(job_for):
    """A job's whole description, as text: Snakemake notices changes only in built-in types."""
    return lambda wildcards: job_for(wildcards).model_dump_json()


def stored(wildcards):
    return study.stored(wildcards.key)


def spectra_for_boxes(wildcards):
    """Every part of the paper's study comes here, and none of the velocity study."""
    with faults_explained():
        study.require_targets()
    return SPECTRA


def velocity_blocks(wildcards):
    with faults_explained():
        study.velocity.require_today()
    return study.velocity.blocks


def figures(*names):
    return expand(OUT / "figures/{name}.{kind}", name=names, kind=["png", "pdf"])


def require_site():
    """--configfile replaces the profile's own, which would leave the jobs without their GPUs, memory and time."""
    if workflow.is_main_process and workflow.non_local_exec and not study.settings.cluster and SITE.exists():
        sys.exit(f"Nothing was run: the cluster's settings are missing. Name {SITE} first after --configfile.")


def show_results():
    if pages := [str(page) for page in (REPORT, VELOCITY_REPORT) if page.exists()]:
        places = f"The tables are also in {OUT}/tables, and the figures in {OUT}/figures."
        print(f"\nOpen {' or '.join(pages)}. {places}", file=sys.stderr)
