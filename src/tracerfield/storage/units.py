"""The unit of every stored array."""

from tracerfield.parameters import INFERRED, NAMES, Cosmology

UNITS = {
    "parameters": ", ".join(NAMES),
    "density": "1 + delta",
    "velocity": "km/s",
    "galaxies_3d": "galaxies per voxel",
    "galaxies_2d": "galaxies per voxel",
    "hi_3d": "mK",
    "hi_2d": "mK",
    "galaxies_pk": "(Mpc/h)^3",
    "hi_pk": "(Mpc/h)^3",
    "cross_pk": "(Mpc/h)^3",
    "means": "galaxies per voxel, mK",
    "galaxy_counts": "galaxies per voxel",
    "hi_voxels": "mK",
    "galaxy_positions": "Mpc/h; rows of -1 pad the block's shorter catalogues",
}
# The end of the name of a target that the stand-in drew a second time.
REDRAWN = "_redrawn"
# The same for a second draw with the fiducial astrophysics.
FIXED = "_fixed"
UNITS |= {name + suffix: unit for name, unit in UNITS.items() for suffix in (REDRAWN, FIXED)}

_CATALOG = "real-space x, y, z in Mpc/h; vx, vy, vz in km/s"
VELOCITY_UNITS = {
    "parameters": ", ".join(dict.fromkeys(INFERRED + Cosmology._fields)),
    "density": UNITS["density"],
    "velocity": "km/s",
    "catalog": _CATALOG,
    "weighted_galaxies": "1 + delta, in redshift space",
    "weighted_velocity": "km/s, in redshift space",
    "weighted_catalog": _CATALOG,
    "measured_bias": "of catalog, of the weights",
}


def units_for(signed_hi: bool) -> dict[str, str]:
    """`UNITS`, or those of a survey whose HI maps are not divided by their mean."""
    return UNITS | ({"hi_pk": "mK^2 (Mpc/h)^3", "cross_pk": "mK (Mpc/h)^3"} if signed_hi else {})
