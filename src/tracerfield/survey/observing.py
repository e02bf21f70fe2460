"""The chain of effects: redshift space and errors, selection, gridding, beam, noise, foreground cut, smoothing."""

from collections.abc import Sequence
from functools import cached_property
from math import pi

import torch
from torch import Tensor

from tracerfield.fields.modes import backward, forward
from tracerfield.fields.symmetries import KEEPING_AXIS_0, SYMMETRIES, Symmetry
from tracerfield.learning.periodic import smoothed
from tracerfield.survey.description import Effects, MapForm

# float16 rounds a floor by less than this.
AT_FLOOR = 1.002


class Survey:
    """Maps are (batch, tracers, n, n, n) in float32, on any device: galaxies per voxel, and HI in mK."""

    def __init__(self, form: MapForm, effects: Effects, tracers: Sequence[str], mask: Tensor | None = None) -> None:
        """`mask` (n, n, n) multiplies the chance that a galaxy is seen in each voxel."""
        self.form, self.effects, self.tracers, self.mask = form, effects, tuple(tracers), mask

    @property
    def symmetries(self) -> Sequence[Symmetry]:
        """Those by which the sky may be turned before it is observed. The mask stays in place."""
        return KEEPING_AXIS_0 if self.effects.has_line_of_sight else SYMMETRIES

    def observe(self, maps: Tensor, seeds: Sequence[int], shift: Tensor | None = None) -> Tensor:
        """An emulator's maps, as they reach a posterior. Each box's seed sets its noise.

        `shift` (batch, n, n, n) is how far the velocities move each voxel's sources in redshift space, in Mpc/h.
        """
        seen, voxels = [], None if shift is None else shift / self.form.voxel
        for tracer, own in zip(self.tracers, maps.unbind(1), strict=True):
            # A tracer gets the same draws whether or not the other is observed.
            draws = [torch.Generator(maps.device).manual_seed(2 * int(seed) + (tracer == "hi")) for seed in seeds]
            seen.append(self.reduce((self._hi if tracer == "hi" else self._galaxies)(own, voxels, draws), tracer))
        return torch.stack(seen, 1)

    def as_maps(self, sources: Tensor, tracer: str) -> Tensor:
        """One tracer's gridded sources (batch, n, n, n), with the smoothing and floor of the emulator's maps."""
        return smoothed(sources, self.form.smoothing / self.form.voxel).clamp(min=self.form.floors[tracer])

    def reduce(self, seen: Tensor, tracer: str) -> Tensor:
        """What an analyst does to one tracer's data (batch, n, n, n): the foreground cut, and the smoothing."""
        effects = self.effects
        if tracer == "hi" and (effects.foreground_cut or effects.wedge):
            seen = _filtered(seen, self._clean_modes)
        return smoothed(seen, effects.smoothing / self.form.voxel) if effects.smoothing else seen

    def _hi(self, maps: Tensor, shift: Tensor | None, draws: Sequence[torch.Generator]) -> Tensor:
        if shift is not None:
            moved = _moved(self._sources(maps, "hi"), shift)
            maps = moved.clamp(min=self.form.floors["hi"]) if self.form.cic else self.as_maps(moved, "hi")
        if self.effects.beam:
            maps = _filtered(maps, self._beam)
        if self.effects.noise:
            noise = [torch.randn(maps.shape[1:], generator=each, device=maps.device) for each in draws]
            maps = maps.add(torch.stack(noise), alpha=self.effects.noise)
        return maps

    def _galaxies(self, maps: Tensor, shift: Tensor | None, draws: Sequence[torch.Generator]) -> Tensor:
        if not self.effects.is_random("galaxies"):
            return maps
        seen = []
        for box, (sources, generator) in enumerate(zip(self._sources(maps, "galaxies"), draws, strict=True)):
            # The paper's emulator gives expected numbers, and the joint one whole galaxies.
            counts = torch.poisson(sources, generator) if self.form.cic else sources.round()
            seen.append(self._catalogued(counts, None if shift is None else shift[box], generator))
        return self.as_maps(torch.stack(seen), "galaxies")

    def _catalogued(self, counts: Tensor, shift: Tensor | None, generator: torch.Generator) -> Tensor:
        """The counts (n, n, n) of the galaxies that are seen, each from a random depth in its voxel."""
        grid, flat, effects = len(counts), counts.flatten(), self.effects
        occupied = flat.nonzero()[:, 0]
        voxel = occupied.repeat_interleave(flat[occupied].long())
        depth, chance = torch.rand(2, len(voxel), generator=generator, device=flat.device)
        error = torch.randn(len(voxel), generator=generator, device=flat.device)
        depth = depth + effects.redshift_scatter / self.form.voxel * error
        if shift is not None:
            depth += shift.flatten()[voxel]
        voxel = (voxel + depth.floor().long() * grid**2) % grid**3
        completeness = 1 if self.mask is None else self.mask.to(flat.device).flatten()[voxel]
        kept = voxel[chance < effects.selection * completeness]
        return kept.bincount(minlength=grid**3).view(counts.shape).float()

    def _sources(self, maps: Tensor, tracer: str) -> Tensor:
        """`as_maps`, undone. The paper's emulator has only smooth maps to give."""
        maps = maps * (maps > AT_FLOOR * self.form.floors[tracer])
        if self.form.cic:
            return maps
        return smoothed(maps, self.form.smoothing / self.form.voxel, undone=True).clamp_(min=0)

    @cached_property
    def _wavenumbers(self) -> tuple[Tensor, Tensor]:
        """|k| along the line of sight and across it, in h/Mpc, for the modes of a real transform."""
        k = 2 * pi * torch.fft.fftfreq(self.form.grid, self.form.voxel, dtype=torch.float64).abs()
        return k[:, None, None], torch.hypot(k[:, None], k[: self.form.grid // 2 + 1])

    @cached_property
    def _beam(self) -> Tensor:
        return torch.exp(-((self._wavenumbers[1] * self.effects.beam) ** 2) / 2).float()

    @cached_property
    def _clean_modes(self) -> Tensor:
        along, across = self._wavenumbers
        return ((along > 0) & (along >= (self.effects.wedge * across).clamp(min=self.effects.foreground_cut))).float()


def _filtered(maps: Tensor, response: Tensor) -> Tensor:
    modes = forward(maps)
    torch.view_as_real(modes).mul_(response.to(maps.device)[..., None])
    return backward(modes)


def _moved(maps: Tensor, shift: Tensor) -> Tensor:
    """Each evenly filled voxel of (batch, n, n, n), moved along axis 0 by some voxels, and shared between two."""
    grid = maps.shape[1]
    place = shift + torch.arange(grid, device=maps.device)[:, None, None]
    below = place.floor()
    beyond, index = maps * (place - below), (below - grid * (below / grid).floor_()).long()
    near, far = (torch.zeros_like(maps).scatter_add_(1, index, part) for part in (maps - beyond, beyond))
    return near.add_(far.roll(1, 1))
