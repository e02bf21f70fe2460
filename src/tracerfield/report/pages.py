"""What all tables share, and their pages in Markdown and LaTeX."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

Record = Mapping[str, Any]

SYMBOLS = {"omega_m": r"$\Omega_\mathrm{m}$", "sigma_8": r"$\sigma_8$"}
FAILED = "(!)"
FAILED_NOTE = f"{FAILED} marks a posterior that failed validation, or is untested: do not quote its numbers."
_MATHEMATICS = {r"Omega\_m": SYMBOLS["omega_m"], r"sigma\_8": SYMBOLS["sigma_8"], "+-": r"$\pm$", r"\^{}3": "$^3$"}


class Grid(NamedTuple):
    """Rows of cells that are already text, and a heading if their page has several grids."""

    rows: Sequence[Record]
    title: str = ""

    @property
    def markdown(self) -> str:
        """As a pipe table."""
        cells = tabulate(self.rows, "keys", "pipe", disable_numparse=True) or "There is none in this study."
        return f"## {self.title}\n\n{cells}" if self.title else cells


class Table(NamedTuple):
    """Numbers for programs, and a page of grids and paragraphs for people."""

    data: pd.DataFrame
    title: str
    blocks: Sequence[Grid | str]

    @property
    def markdown(self) -> str:
        """A whole file."""
        parts = [block if isinstance(block, str) else block.markdown for block in self.blocks if block]
        return "\n\n".join([f"# {self.title}", *parts]) + "\n"

    @property
    def latex(self) -> str:
        """A float for each grid, with the paragraphs that follow it as its caption."""
        floats = [f"% {self.title}. Needs the packages adjustbox and booktabs."]
        for place, grid in enumerate(self.blocks):
            if isinstance(grid, str) or not grid.rows:
                continue
            notes = map(str, takewhile(lambda block: isinstance(block, str), self.blocks[place + 1 :]))
            caption = " ".join([*(f"{title}." for title in (self.title, grid.title) if title), *notes])
            rows = [{_latex(name): _latex(str(cell)) for name, cell in row.items()} for row in grid.rows]
            tabular = tabulate(rows, "keys", "latex_raw", disable_numparse=True)
            for rule in ("top", "mid", "bottom"):
                tabular = tabular.replace(r"\hline", rf"\{rule}rule", 1)
            floats += [r"\begin{table*}", r"\centering", rf"\caption{{{_latex(' '.join(caption.split()))}}}"]
            floats += [r"\begin{adjustbox}{max width=\textwidth}", tabular, r"\end{adjustbox}", r"\end{table*}"]
        return "\n".join(floats) + "\n"


def marked(scenario: str, validation: str) -> str:
    """A scenario's name, as every table and figure shows it: with its validation status, unless that is `passed`."""
    return scenario if validation == "passed" else f"{scenario} {FAILED} {validation}"


def failure_note(validation: pd.Series) -> str:
    """What the mark means, if a table has one."""
    return "" if (validation == "passed").all() else FAILED_NOTE


def _latex(text: str) -> str:
    text = text.translate(str.maketrans(LATEX_ESCAPE_RULES))
    for plain, typeset in _MATHEMATICS.items():
        text = text.replace(plain, typeset)
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", text)
