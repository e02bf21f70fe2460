"""Train on the first half of the published Quijote and CAMELS spectra, and test on the second, beside stock sbi."""

import argparse
import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from sbi.inference import NPE
from sbi.utils import BoxUniform

from tracerfield.api import SummaryPosterior
from tracerfield.inference.posterior import Conditioned
from tracerfield.models.summaries import held_out_scores
from tracerfield.settings.config import load
from tracerfield.splits import split

QUIJOTE = {"Omega_m": (0.1, 0.5), "Omega_b": (0.03, 0.07), "h": (0.5, 0.9), "n_s": (0.8, 1.2), "sigma_8": (0.6, 1.0)}


class Suite(NamedTuple):
    """One row for each box."""

    name: str
    spectra: np.ndarray
    parameters: np.ndarray
    prior: dict[str, tuple[float, float]]


def suites(folder: Path) -> Iterator[Suite]:
    """All five of Quijote's parameters; and CAMELS' two, with its astrophysics marginalised."""
    spectra = np.load(folder / "quijote_pk/quijote_lh_matter_pk_z0.npz")["pk"]
    yield Suite("Quijote", spectra, np.loadtxt(folder / "quijote_params/latin_hypercube_params.txt"), QUIJOTE)
    spectra = np.load(folder / "camels_galaxy_pk/Pk_galaxies_IllustrisTNG_LH_33_kmax=20.0.npy")
    parameters = np.loadtxt(folder / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt", usecols=(1, 2))
    yield Suite("CAMELS", spectra, parameters, {name: QUIJOTE[name] for name in ("Omega_m", "sigma_8")})


def race(suite: Suite, seed: int) -> Iterator[dict[str, Any]]:
    """sbi gets the logarithms, and chooses the validation rows of both."""
    half, bounds = len(suite.spectra) // 2, np.array(list(suite.prior.values()))
    logs, theta = torch.tensor(np.log10(suite.spectra)).float(), torch.tensor(suite.parameters).float()
    torch.manual_seed(seed)
    start = time.perf_counter()
    stock = NPE(BoxUniform(*torch.tensor(bounds.T).float()), show_progress_bars=False)
    with contextlib.redirect_stdout(io.StringIO()):
        flow = stock.append_simulations(theta[:half], logs[:half]).train()
    seconds, goal = time.perf_counter() - start, stock.summary["best_validation_loss"][-1]
    posteriors = [_conditioned(flow, row[None], bounds) for row in logs[half:]]
    scores = held_out_scores(posteriors, suite.parameters[half:], list(suite.prior))
    yield {"method": "stock sbi", "seconds": seconds, "to sbi's loss": seconds, "validation": goal, **scores}

    training, validation, calibration = split(range(half), load({}).posterior("pk-g-free").shares)
    rows = np.empty(half, int)
    rows[validation], rows[training + calibration] = stock.val_indices, stock.train_indices
    start = time.perf_counter()
    ours = SummaryPosterior.train(suite.spectra[rows], suite.parameters[rows], suite.prior, seed=seed)
    seconds, losses = time.perf_counter() - start, np.array([epoch["loss"] for epoch in ours.history])
    # The whole time, recalibration too, is shared evenly among the epochs.
    reached = seconds * (1 + np.argmax(losses <= goal)) / len(losses) if losses.min() <= goal else np.inf
    scores = ours.test(suite.spectra[half:], suite.parameters[half:])
    yield {"method": "ours", "seconds": seconds, "to sbi's loss": reached, "validation": losses.min(), **scores}


def _conditioned(flow: Any, observed: torch.Tensor, bounds: np.ndarray) -> Conditioned:
    density = SimpleNamespace(
        log_prob=torch.no_grad()(lambda at: flow.log_prob(torch.tensor(at).float()[:, None], observed)[:, 0].numpy()),
        draw=torch.no_grad()(lambda count: flow.sample((count,), observed)[:, 0].double().numpy()),
    )
    return Conditioned(density, bounds)


def main() -> None:
    """Print each suite's medians over the seeds, with the range of the two numbers that are compared."""
    parser = argparse.ArgumentParser("python -m benchmarks.published_tables", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of published data")
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    for suite in list(suites(arguments.data)):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # for sbi's logs
            runs = pd.DataFrame([row for seed in range(1, arguments.seeds + 1) for row in race(suite, seed)])
        print(f"\n{suite.name}\n\n{runs.groupby('method').median().T.to_markdown(floatfmt='.3g')}\n")
        print(runs.groupby("method")[["log_prob", "to sbi's loss"]].agg(["min", "max"]).to_string())


if __name__ == "__main__":
    main()
