"""The CAMELS parameter tables, `CosmoAstroSeed_*.txt`."""

from pathlib import Path
from typing import NamedTuple

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import CAMELS_RANGES, MAX_SEED, NAMES, Parameters
from tracerfield.textfiles import number, parameter_table

OTHER_SETS = ("1P_", "CV_", "EX_", "BE_")
# The newer tables give physical values. Each of these columns, over its fiducial value, is one of ours.
PHYSICAL = {
    "omega0": ("omegam", 1.0),
    "windenergyin1e51erg": ("asn1", 3.6),
    "radiofeedbackfactor": ("aagn1", 1.0),
    "variablewindvelfactor": ("asn2", 7.4),
    "radiofeedbackreiorientationfactor": ("aagn2", 20.0),
}


class Box(NamedTuple):
    """What determines one simulation."""

    name: str
    parameters: Parameters
    seed: int


def read_table(path: Path) -> list[Box]:
    """The table's boxes, in order; without the other CAMELS sets if it has the LH set. Columns are found by name."""
    aliases = {name: ours for name, (ours, _) in PHYSICAL.items()}
    advice = "Use a table such as CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt."
    header, places, rows = parameter_table(path, ["name", *NAMES, "seed"], aliases, advice)
    units = [PHYSICAL.get(header[place], ("", 1.0))[1] for place in places[1:]]
    # The emulators would take the effects of any other parameter for noise.
    for place, name in enumerate(header) if set(units) != {1.0} else ():
        if place not in places and len({fields[place] for _, fields in rows}) > 1:
            raise TracerfieldError(f"{path} varies {name}, beyond the six parameters. Use an LH or CV table.")
    picked = [(line, [fields[place] for place in places]) for line, fields in rows]
    if any(row[0].upper().startswith("LH_") for _, row in picked):
        picked = [(line, row) for line, row in picked if not row[0].upper().startswith(OTHER_SETS)]
    return [_box(line, row, units) for line, row in picked]


def _box(place: str, fields: list[str], units: list[float]) -> Box:
    name, *texts = fields
    if not name:
        raise TracerfieldError(f"{place}: the box has no name.")
    cells = zip({**CAMELS_RANGES, "seed": (0, MAX_SEED)}.items(), texts, units, strict=True)
    *values, seed = (number(place, column, text, limits, unit) for (column, limits), text, unit in cells)
    if not seed.is_integer():
        raise TracerfieldError(f"{place}: the seed {texts[-1]} is not a whole number.")
    return Box(name, Parameters(*values), int(seed))
