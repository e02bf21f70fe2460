"""The `tracerfield` command: what is not a study. Studies are run with `snakemake`."""

import math
import sys
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic import ValidationError
from typer import Argument, Option

from tracerfield import __version__
from tracerfield.errors import TracerfieldError, UnvalidatedError
from tracerfield.parameters import HUBBLE, INFERRED, MAX_SEED, N_S, OMEGA_B, EngineName
from tracerfield.storage.files import atomic, digest, read_json
from tracerfield.storage.outputs import format_csv_header, has_csv_header, require_writable

# The commands import the numerical code themselves, so that --help is quick.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

SNAKEMAKES_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}
Box = Annotated[float, Option(help="Side of the periodic box, Mpc/h.")]
Threads = Annotated[int | None, Option(help="Threads; by default one for each core.")]
Seed = Annotated[int, Option(min=0, max=MAX_SEED, help="Sets the draws.")]
LineOfSight = Annotated[Literal["x", "y", "z"], Option(case_sensitive=False, help="The axis along which one looks.")]
Columns = Annotated[str, Option(help="The catalogue's names for x, y and z.")]
AllowUnvalidated = Annotated[
    bool,
    Option(
        "--allow-unvalidated",
        help="Give a marked result from a model that has not passed validation, or for out-of-distribution data.",
    ),
]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an output that this command did not write.")]
UNVALIDATED_EXIT_STATUS = 3
SPECTRUM_HEADERS = (("k", "modes", "pk_a"), ("k", "modes", "pk_a", "pk_b", "pk_ab"))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(__version__)
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Cosmology from 3-D galaxy and 21 cm maps. To run a study, use snakemake."""


@app.command()
def simulate(
    particles: Annotated[int, Option(help="Particles along a side; any even number.")],
    box: Box,
    seed: Annotated[int, Option(help="Gives the phases of the CAMELS or Quijote box with this seed.")],
    omega_m: Annotated[float, Option(help="Matter density, baryons included.")],
    output: Annotated[Path, Option("--output", "-o", dir_okay=True, help="1 + delta, as .npy or .zarr.")],
    grid: Annotated[int | None, Option(help="Voxels along a side; by default half the particles.")] = None,
    sigma8: Annotated[float | None, Option(help="By default that of --spectrum, or else 0.8.")] = None,
    spectrum: Annotated[Path | None, Option(help="Linear k (h/Mpc) and P at z = 0; by default from CLASS.")] = None,
    omega_b: Annotated[float | None, Option(help=f"For CLASS; by default {OMEGA_B}.")] = None,
    hubble: Annotated[float | None, Option(help=f"h, for CLASS; by default {HUBBLE}.")] = None,
    n_s: Annotated[float | None, Option(help=f"For CLASS; by default {N_S}.")] = None,
    redshift: Annotated[float, Option(help="Where the run stops. --sigma8 and --spectrum stay those of z = 0.")] = 0.0,
    velocities: Annotated[
        bool,
        Option("--velocities", help="Also write velocities in km/s: into the .zarr, or to NAME.velocity.npy."),
    ] = False,
    threads: Threads = None,
    engine: Annotated[EngineName, Option(help="The solver; cuda needs a GPU, and fastpm needs MPI.")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Run one dark-matter box."""
    settings = {name: value for name, value in locals().items() if name not in ("output", "overwrite")}
    from tracerfield import api
    from tracerfield.gravity.cells import KERNEL
    from tracerfield.storage.single_maps import is_simulated_box, is_zarr, write_maps

    velocity_file = None if is_zarr(output) else output.with_suffix(".velocity.npy")
    for path in (output, velocity_file if velocities else None):
        require_writable(path, [spectrum], is_simulated_box, overwrite)
    result = api.simulate(**settings)
    if not result.density.size:  # another MPI rank writes
        return
    arrays = result._asdict() if velocities else {"density": result.density}
    if velocity_file and velocities:
        write_maps(velocity_file, {"velocity": arrays.pop("velocity")})
    elif velocity_file and velocity_file.is_file() and is_simulated_box(velocity_file):
        velocity_file.unlink()  # it belongs to the box that is replaced
    write_maps(output, arrays, **settings | {"spectrum": spectrum and spectrum.name, "kernel": KERNEL})


@app.command()
def spectrum(
    a: Annotated[Path, Argument(help="A cube, as .npy, Zarr, HDF5 or FITS.")],
    box: Box,
    b: Annotated[Path | None, Argument(help="A second cube, for its auto spectrum and the cross spectrum.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="CSV; by default printed.")] = None,
    kind: Annotated[
        Literal["auto", "density", "overdensity"], Option(help="A density is divided by its mean.")
    ] = "auto",
    cic: Annotated[bool | None, Option(help="Divide out the CIC window; by default, except for whole counts.")] = None,
    threads: Threads = None,
    overwrite: Overwrite = False,
) -> None:
    """Measure power spectra in Pylians' bins: k (h/Mpc), modes, and P in (Mpc/h)^3 with its shot noise."""
    from tracerfield import api
    from tracerfield.fields.spectra import conventions, infer_cic_window
    from tracerfield.suites.map_file import read_map, split_map_path

    inputs = [split_map_path(path)[0] for path in (a, b) if path]
    require_writable(output, inputs, lambda path: has_csv_header(path, *SPECTRUM_HEADERS), overwrite)
    cubes = []
    for path in filter(None, (a, b)):
        cube, _, side, _ = read_map(path)
        if side is not None and not math.isclose(side, box, rel_tol=1e-4):
            raise TracerfieldError(f"{path} records a box of {side:g} Mpc/h, but --box is {box:g}.")
        cubes.append(cube)
    result = api.spectrum(*cubes, box=box, kind=kind, cic=cic, threads=threads)
    cic = infer_cic_window(*cubes) if cic is None else cic
    _write_csv(output, {name: values for name, values in vars(result).items() if values is not None})
    print(f"Counting rows from 1, {conventions(box, cic)}.", file=sys.stderr)


@app.command()
def train(
    table: Annotated[Path, Argument(help="One simulation a row, under a header of column names.")],
    prior: Annotated[list[str], Option(help="COLUMN=LOW:HIGH, once for each parameter to infer.")],
    summaries: Annotated[list[str], Option(help="The columns that are observed, such as 'pk_*'. May be repeated.")],
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The posterior, as .safetensors.")],
    test: Annotated[Path | None, Option(help="Other simulations, to validate on and print errors.")] = None,
    seed: Annotated[int, Option(min=0, help="Sets the training.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Train a posterior on your own table of summaries."""
    from tracerfield.models.gate import MARK_COLUMN
    from tracerfield.models.summaries import SummaryPosterior
    from tracerfield.suites.summary_table import read_simulations

    require_writable(output, [table, test], lambda path: bool(SummaryPosterior.load(path)), overwrite)
    ranges = dict(map(_prior_range, prior))
    if reserved := {"row", MARK_COLUMN} & ranges.keys():
        raise TracerfieldError(f"A parameter cannot be named {reserved.pop()}, which is a column that `sample` writes.")
    columns, rows, parameters = read_simulations(table, summaries, list(ranges))
    held_out = read_simulations(test, columns, list(ranges))[1:] if test else None
    posterior = SummaryPosterior.train(rows, parameters, ranges, columns=columns, seed=seed, test=held_out)
    posterior.save(output)
    print(f"Trained on {len(rows)} rows of {len(columns)} summaries; widened by {posterior.widening:.2f}.")
    for name, value in posterior.test(*held_out).items() if held_out else ():
        print(f"{name}: {value:.4g}")
    print(f"validation: {posterior.validation.status}, as {posterior.validation.reason}")


@app.command()
def sample(
    model: Annotated[Path, Argument(exists=True, dir_okay=False, help="What `train` wrote.")],
    observed: Annotated[Path, Argument(help="A table with the same summaries, and one observation a row.")],
    output: Annotated[Path | None, Option("--output", "-o", dir_okay=False, help="CSV; by default printed.")] = None,
    count: Annotated[int, Option(min=1, max=10**6, help="Draws for each observation.")] = 1000,
    seed: Seed = 1,
    allow_unvalidated: AllowUnvalidated = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw from a posterior that `train` made: the observation's row, counted from 1, and the parameters."""
    import numpy as np

    from tracerfield.models.gate import MARK_COLUMN
    from tracerfield.models.summaries import SummaryPosterior
    from tracerfield.suites.summary_table import read_columns

    posterior = SummaryPosterior.load(model)
    headers = ["row", *posterior.prior], ["row", *posterior.prior, MARK_COLUMN]
    require_writable(output, [model, observed], lambda path: has_csv_header(path, *headers), overwrite)
    summaries = read_columns(observed, posterior.columns)[1]
    draws = posterior.sample(summaries, count, seed=seed, allow_unvalidated=allow_unvalidated)
    rows = np.arange(1, len(draws) + 1).repeat(count)
    table = {"row": rows, **dict(zip(posterior.prior, draws.reshape(len(rows), -1).T, strict=True))}
    if posterior.validation.status != "passed" or posterior.find_outliers(summaries):
        table[MARK_COLUMN] = np.ones(len(rows))
    _write_csv(output, table)


@app.command(context_settings=SNAKEMAKES_ARGUMENTS)
def export(
    context: typer.Context,
    name: Annotated[str, Argument(help="A scenario, emulator, velocity, or a posterior such as velocity-3d-gv.")],
    output: Annotated[Path, Option("--output", "-o", help="A new folder.")],
) -> None:
    """Write a trained model of the study in this folder, to load anywhere. Give it snakemake's --config."""
    from tracerfield import overview
    from tracerfield.models import exported

    tested = exported.export(overview.study_of(context.args), name, output)
    print(f"Wrote {name} to {output}.")
    if tested:
        print(f"Validation: {tested['validation']}, as {tested['validation_reason']}.")


@app.command()
def infer(
    model: Annotated[Path, Argument(help="What `export` wrote of a scenario.")],
    box: Box,
    galaxies: Annotated[Path | None, Option(help="Galaxies per voxel, as .npy, Zarr, HDF5 or FITS.")] = None,
    hi: Annotated[Path | None, Option(help="The 21 cm brightness temperature, likewise.")] = None,
    catalog: Annotated[
        Path | None, Option(exists=True, dir_okay=False, help="In place of --galaxies: a table of x, y, z in Mpc/h.")
    ] = None,
    hi_unit: Annotated[str | None, Option(help="K, mK or uK; by default what the file records, or else mK.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="A folder; by default DATA-MODEL.")] = None,
    samples: Annotated[int, Option(help="Draws from the posterior.")] = 10_000,
    line_of_sight: LineOfSight = "x",
    columns: Columns = "x,y,z",
    seed: Seed = 1,
    allow_unvalidated: AllowUnvalidated = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Without -o, replace the result of other files.")] = False,
) -> None:
    """Infer Omega_m and sigma_8 from your own cubes or catalogue, and check that the model knows their like."""
    from tracerfield.models.cosmology import CosmologyModel
    from tracerfield.models.exported import load_model
    from tracerfield.models.inferred import require_replaceable
    from tracerfield.settings.base import as_list

    if not isinstance(loaded := load_model(model), CosmologyModel):
        raise TracerfieldError(f"{model} is not a scenario's posterior. Export one, such as 3d-gxhi-free.")
    inputs = [path for path in (galaxies, catalog, hi) if path]
    inputs_digest = digest(repr([str(path.resolve()) for path in (*inputs, model)]))
    is_named = output is not None
    stems = dict.fromkeys(path.stem for path in inputs) or ["data"]
    output = output or Path("-".join([*stems, model.resolve().name]))
    require_replaceable(output)
    # Files of one name in two directories have one default output.
    require_writable(
        output,
        inputs,
        lambda path: is_named or read_json(path / "result.json").get("inputs_digest") == inputs_digest,
        overwrite,
    )
    data: dict[str, Any] = {"galaxies": galaxies, "hi": hi, "catalog": catalog, "columns": as_list(columns)}
    result = loaded.infer(
        box=box,
        **data,
        hi_unit=hi_unit,
        line_of_sight=line_of_sight,
        samples=samples,
        seed=seed,
        allow_unvalidated=allow_unvalidated,
    )
    result.save(output, inputs_digest)
    print(f"{result}\nThe samples, the plot and all of this are in {output}.")


@app.command()
def velocities(
    model: Annotated[Path, Argument(help="What `export velocity` wrote.")],
    catalog: Annotated[
        Path, Option(exists=True, dir_okay=False, help="Redshift-space x, y, z in Mpc/h: CSV, Parquet, FITS or HDF5.")
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", dir_okay=False, help="In any of those formats; by default printed.")
    ] = None,
    samples: Annotated[int, Option(help="Draws of the parameters and the field.")] = 16,
    line_of_sight: LineOfSight = "x",
    columns: Columns = "x,y,z",
    seed: Seed = 1,
    allow_unvalidated: AllowUnvalidated = False,
    overwrite: Overwrite = False,
) -> None:
    """Give each galaxy its peculiar velocity and real-space position, marginalised over cosmology."""
    from tracerfield.models.exported import load_model
    from tracerfield.models.velocities import COLUMN_UNITS, VelocityModel, is_velocity_table
    from tracerfield.settings.base import as_list
    from tracerfield.suites.catalog_file import format_of, list_written_columns, read_positions, write_columns

    format_of(output or catalog)
    require_writable(output, [catalog, model], lambda path: is_velocity_table(list_written_columns(path)), overwrite)
    if not isinstance(loaded := load_model(model), VelocityModel):
        raise TracerfieldError(f"{model} is not a velocity model. Make one with `tracerfield export velocity`.")
    positions = read_positions(catalog, as_list(columns))
    found = loaded.velocities(
        positions, samples=samples, line_of_sight=line_of_sight, seed=seed, allow_unvalidated=allow_unvalidated
    )
    write_columns(output, found.columns(positions), COLUMN_UNITS)
    for name, draws in zip(INFERRED, found.parameters.T, strict=True):
        print(f"{name} = {draws.mean():.3f} +- {draws.std():.3f}", file=sys.stderr)


def _prior_range(text: str) -> tuple[str, tuple[float, float]]:
    name, _, ends = text.rpartition("=")
    try:
        low, high = map(float, ends.split(":"))
    except ValueError:
        name = ""
    if not name.strip():
        raise TracerfieldError(f"--prior needs COLUMN=LOW:HIGH, such as Omega_m=0.1:0.5, not '{text}'.")
    return name.strip(), (low, high)


def _write_csv(output: Path | None, columns: Mapping[str, Any]) -> None:
    import numpy as np

    table = np.column_stack(list(columns.values()))
    with atomic(output) if output else nullcontext(sys.stdout) as destination:
        np.savetxt(destination, table, "%.9g", ",", header=format_csv_header(columns), comments="", encoding="utf-8")


@app.command()
def init(folder: Annotated[Path, Argument(file_okay=False, help="It is made if need be.")]) -> None:
    """Set up a folder in which snakemake runs a study."""
    from tracerfield.new_study import create

    create(folder)
    print(f"Edit {folder / 'config.yaml'}, and run `snakemake --cores 2` or `snakemake --profile slurm` in {folder}.")


@app.command(context_settings=SNAKEMAKES_ARGUMENTS)
def plan(context: typer.Context) -> None:
    """Show the cost of what remains of the study in this folder. Give it snakemake's --profile and --config."""
    from tracerfield import overview

    print(overview.plan(context.args))


@app.command(context_settings=SNAKEMAKES_ARGUMENTS)
def status(context: typer.Context) -> None:
    """Show the study's done, running and failed jobs. Give it snakemake's --profile and --config."""
    from tracerfield import overview

    print(overview.status(context.args))


@app.command(context_settings=SNAKEMAKES_ARGUMENTS)
def summary(context: typer.Context) -> None:
    """Print the finished study's findings and their validation. Give it snakemake's --config."""
    from tracerfield import overview

    directory = overview.study_of(context.args).folder
    if not (path := directory / "tables/summary.md").is_file():
        raise TracerfieldError(f"There is no {path}. Give the study's --config, or run it.")
    print(f"\n{path.read_text('utf-8')}\nThe whole report is {directory / 'report.html'}.")


def main() -> None:
    """Run the command, and show bad input as a message without a traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except ValidationError as error:
        first = error.errors()[0]
        sys.exit(f"Error: --{str(first['loc'][0]).replace('_', '-')}: {first['msg']}, not {first['input']}.")
    except UnvalidatedError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(UNVALIDATED_EXIT_STATUS)
    except (TracerfieldError, OSError, MemoryError) as error:
        sys.exit(f"Error: {error}")
