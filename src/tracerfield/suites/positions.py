"""Checks of a catalogue's positions, and the order of its axes."""

import numpy as np

from tracerfield.errors import TracerfieldError

AXES = "xyz"
# Of the side: what a position may lose in being written to a file.
ROUNDING = 1e-6


def inside_box(positions: np.ndarray, side: float) -> np.ndarray:
    """As floats (n, 3), or an error that names the first one outside a box of this side in Mpc/h."""
    positions = np.asarray(positions, float)
    if positions.ndim != 2 or positions.shape[1] != 3 or not len(positions):
        raise TracerfieldError(f"Positions must have the shape (n, 3), not {positions.shape}.")
    if not (inside := (positions >= -ROUNDING * side) & (positions <= (1 + ROUNDING) * side)).all():
        row, axis = np.argwhere(~inside)[0]
        raise TracerfieldError(
            f"Data row {row + 1}, column {AXES[axis]}: {positions[row, axis]:g} is outside the model's periodic box, 0 "
            f"to {side:g} Mpc/h. The column spans {np.nanmin(positions[:, axis]):g} to "
            f"{np.nanmax(positions[:, axis]):g}. If the box and the unit are right, wrap the positions into it."
        )
    return positions


def axis_order(line_of_sight: str) -> list[int]:
    """The user's axes in the models' order, which begins with the line of sight and keeps their handedness."""
    if line_of_sight not in tuple(AXES):
        raise TracerfieldError(f"The line of sight must be x, y or z, not {line_of_sight!r}.")
    return np.roll(range(3), -AXES.index(line_of_sight)).tolist()
