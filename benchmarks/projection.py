"""The cost of `size=full recipe=paper`, from the rates of this run."""

from collections.abc import Iterator, Mapping

# The paper does not give its epochs. Each of these is about three to six times the patience of its early stop.
EPOCHS = {"emulator": 300, "pk": 500, "2d": 300, "3d": 100}


def hours(rates: Mapping[tuple[str, int], float], device: str) -> Iterator[tuple[str, str, float]]:
    """(stage, what is counted, hours), given our seconds by (stage, size) on that device."""
    from tracerfield.settings.config import load
    from tracerfield.settings.consistency import training_boxes

    settings = load({"size": "full", "recipe": "paper"})
    sets, targets, box = settings.inference_boxes, settings.target_boxes, "Box, cuda" if device == "cuda" else "Box"
    boxes = sets.training + (sets.fiducial_points + sets.prior_points) * sets.per_point
    yield "Boxes", f"{boxes:,} of 256^3", boxes * rates[box, 256] / 3600
    one_target = rates[box, 128] + rates[box, 256] + rates["Haloes", 256]
    volumes = targets.count + 8 * targets.large
    yield "Targets", f"{targets.count}, and {targets.large} of 8 times the volume", volumes * one_target / 3600
    seen = 2 * EPOCHS["emulator"] * sum(settings.emulator.split[:2])
    yield "Emulators", f"2 of {EPOCHS['emulator']} epochs", seen * rates["Emulator training", 64] / 3600
    yield "Painting", f"{4 * boxes:,} maps of 128^3", 4 * boxes * rates["Painting", 128] / 3600
    for data, per_epoch in {
        "pk": lambda _: rates["Training on spectra", sets.training // sets.per_point],
        "2d": lambda rows: rows * rates["2-D training from cold Zarr", 128],
        "3d": lambda rows: rows * rates["3-D training from cold Zarr", 128],
    }.items():
        rows = [training_boxes(settings, scenario) for scenario in settings.scenarios if scenario.startswith(data)]
        counted = f"{len(rows)} of {EPOCHS[data]} epochs on {rows[0]:,} boxes"
        yield f"Posteriors, {data}", counted, EPOCHS[data] * sum(map(per_epoch, rows)) / 3600
