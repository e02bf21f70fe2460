"""A study's settings as its report shows them."""

from collections.abc import Iterator, Mapping
from typing import Any

from tracerfield.settings.config import Settings, load
from tracerfield.settings.scenarios import DATA

# How and where a study ran changes no result, and a report is passed on: paths and accounts stay out of it.
PRIVATE = {
    "camels",
    "camels_table",
    "target_catalogs",
    "target_cubes",
    "cluster",
    "seeds_per_job",
    "targets_per_job",
    "threads_per_job",
}
NO_DEPARTURES = ("name", "size", "recipe", "seed", "scenarios", "engine", "precision", "cubes", "spectra", "stand_in")


def science(settings: Settings) -> dict[str, Any]:
    """All that determines the results, with the defaults spelt out."""
    values: dict[str, Any] = settings.model_dump(mode="json", exclude={*PRIVATE, "velocity"}) | {
        "targets": settings.source
    }
    if settings.survey and (mask := settings.survey.galaxies.mask):
        values["survey"]["galaxies"]["mask"] = mask.name
    plain = settings.model_copy(update={"overrides": {}})
    for data in DATA:
        values["inference"][data] = plain.posterior(f"{data}-g-free").model_dump(mode="json")
    return values


def setting(settings: Settings) -> str:
    """What a figure must say beside its targets, if anything."""
    return f" at z = {settings.redshift:g}" * bool(settings.redshift) + ", through the survey" * bool(settings.survey)


def departures(settings: Settings) -> tuple[dict[str, str], ...]:
    """The settings that differ from `size: full` and `recipe: paper` on CAMELS."""
    paper = dict(_flat(science(load({"size": "full", "recipe": "paper", "camels": "."}))))
    return tuple(
        {"Setting": key, "This study": value, "The paper's recipe": paper.get(key, "")}
        for key, value in _flat(science(settings))
        if value != paper.get(key) and key.split(".")[0] not in NO_DEPARTURES
    )


def _flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, str(value)
