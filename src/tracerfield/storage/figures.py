"""Figures on disk."""

from collections.abc import Mapping
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from tracerfield.storage.files import atomic


# Journals refuse the Type 3 fonts that are the default.
@rc_context({"pdf.fonttype": 42})
def save_figures(figures: Mapping[str, Figure], folder: Path) -> None:
    """As PNG and PDF."""
    for name, figure in figures.items():
        with atomic(folder / f"{name}.png") as partial:
            figure.savefig(partial, dpi=130, bbox_inches="tight")
        figure.set_layout_engine("none")  # the layout is most of the time
        with atomic(folder / f"{name}.pdf") as partial:
            figure.savefig(partial, dpi=200, bbox_inches="tight", metadata={"CreationDate": None})
