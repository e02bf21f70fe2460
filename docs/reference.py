"""Prints settings-reference.md, from the settings' own docstrings and the recipes and sizes."""

from collections.abc import Iterator, Sequence
from typing import Any, get_args

from tracerfield.settings.base import Section

# It reads the source of each class that is defined from here on, which every job would otherwise pay for.
Section.model_config["use_attribute_docstrings"] = True

from tracerfield.settings.config import SIZES, Settings, load  # noqa: E402
from tracerfield.settings.scenarios import DATA  # noqa: E402

COLUMNS = {**{f"`{size}`": {"size": size} for size in SIZES}, "`full`, `paper`": {"size": "full", "recipe": "paper"}}
INTRODUCTION = """# Every setting

`make docs` writes this page from the code. [Settings](settings.md) explains sizes and recipes. The columns are the
values of the `default` recipe at each size, and of the `paper` recipe at `full`. A blank is unset, and `=` is the same
as to its left."""
# The sections behind one column. There are none if the section is unset by default.
Column = Sequence[Section]


def _text(value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_text, value))}]" if len(value) < 10 else f"{len(value)} names"
    if isinstance(value, float):
        return f"{value:g}"
    return "" if value is None or value == {} else str(value).lower()


def _cell(model: type[Section], name: str, column: Column) -> str:
    field = model.model_fields[name]
    values = [_text(getattr(each, name)) for each in column if hasattr(each, name)]
    values = values or ["" if field.is_required() else _text(field.default)]
    return " / ".join(values) if len(set(values)) > 1 else values[0]


def _table(title: str, about: str, models: Sequence[type[Section]], columns: Sequence[Column]) -> Iterator[str]:
    """One for these models' own keys, and then one for each of their sections."""
    fields = {name: (model, field) for model in models for name, field in model.model_fields.items()}
    rows, sections = [], {}
    for name, (model, field) in fields.items():
        kinds = [kind for kind in (field.annotation, *get_args(field.annotation)) if type(kind) is type(Section)]
        if kinds:
            sections[name] = kinds[0]
        elif name != "inference":
            assert field.description, f"{model.__name__}.{name} has no docstring"
            cells = [_cell(model, name, column) for column in columns]
            shown = ["=" if cell and cell == left else cell for left, cell in zip(["", *cells], cells, strict=False)]
            rows.append(" | ".join(["", f"`{name}`", field.description.replace("|", "\\|"), *shown, ""]).strip())
    if rows:
        header = [f"| Key | Meaning | {' | '.join(COLUMNS)} |", "|---" * (2 + len(COLUMNS)) + "|"]
        yield "\n".join([f"## `{title}`" if title else "## The study", "", *[about, ""] * bool(about), *header, *rows])
    for name, model in sections.items():
        inner = [[getattr(each, name) for each in column if getattr(each, name)] for column in columns]
        yield from _table(f"{title}.{name}".lstrip("."), model.__doc__ or "", [model], inner)
        if name == "emulator":
            posteriors = [[column[0].posterior(f"{data}-g-free") for data in DATA] for column in columns]
            about = "The posteriors, by their kind of data. Values that differ are given in that order."
            yield from _table("inference.pk`, `.2d` and `.3d", about, list(map(type, posteriors[0])), posteriors)


if __name__ == "__main__":
    print(INTRODUCTION, *_table("", "", [Settings], [[load(config)] for config in COLUMNS.values()]), sep="\n\n")
