"""Scenario names: `<pk|2d|3d>-<g|hi|gxhi>-<fixed|free>`."""

from collections.abc import Iterable
from itertools import product
from typing import NamedTuple

from tracerfield.parameters import TRACERS

DATA = ("pk", "2d", "3d")
TRACERS_BY_NAME = {"g": TRACERS[:1], "hi": TRACERS[1:], "gxhi": TRACERS}


class Scenario(NamedTuple):
    """What a posterior sees, and whether the astrophysics is fixed or marginalised."""

    data: str
    tracers: tuple[str, ...]
    astrophysics: str

    @property
    def arrays(self) -> list[str]:
        """The stored arrays that make up an observation, one a channel."""
        cross = ["cross"] if self.data == "pk" and len(self.tracers) > 1 else []
        return [f"{tracer}_{self.data}" for tracer in [*self.tracers, *cross]]

    @property
    def cubes(self) -> list[str]:
        """The stored arrays that those are made from."""
        return [f"{tracer}_3d" for tracer in self.tracers]


SCENARIOS = {
    f"{data}-{name}-{astrophysics}": Scenario(data, TRACERS_BY_NAME[name], astrophysics)
    for data, name, astrophysics in product(DATA, TRACERS_BY_NAME, ("fixed", "free"))
}


def restrict_to_tracers(scenarios: Iterable[str], tracers: tuple[str, ...]) -> tuple[str, ...]:
    """Return the scenarios with every other tracer removed: `2d-gxhi-free` becomes `2d-g-free` for galaxies."""
    names = {scenario: name for name, scenario in SCENARIOS.items()}
    restricted = (
        SCENARIOS[name]._replace(tracers=tuple(tracer for tracer in SCENARIOS[name].tracers if tracer in tracers))
        for name in scenarios
    )
    return tuple(dict.fromkeys(names[scenario] for scenario in restricted if scenario.tracers))
