"""Small copies of CAMELS in the documented formats, and a mirror of one on loopback."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import h5py
import hdf5plugin
import numpy as np

# Below the root: the folders of the snapshot and the catalogue, and their names.
LAYOUTS = {
    "oldest": ("Sims/IllustrisTNG/{box}/snap_033", "Sims/IllustrisTNG/{box}/fof_subhalo_tab_033"),
    "old names": (
        "Sims/IllustrisTNG/{volume}/{set}/{box}/snap_033",
        "FOF_Subfind/IllustrisTNG/{volume}/{set}/{box}/fof_subhalo_tab_033",
    ),
    "no volume": ("Sims/IllustrisTNG/{set}/{box}/snapshot_090", "Sims/IllustrisTNG/{set}/{box}/groups_090"),
    "current": (
        "Sims/IllustrisTNG/{volume}/{set}/{box}/snapshot_090",
        "FOF_Subfind/IllustrisTNG/{volume}/{set}/{box}/groups_090",
    ),
    "split": (
        "Sims/IllustrisTNG/{volume}/{set}/{box}/snapdir_090/snap_090",
        "Sims/IllustrisTNG/{volume}/{set}/{box}/groups_090/fof_subhalo_tab_090",
    ),
}
# More than ten, so that the order of the names is not that of the numbers.
PIECES = 12


def contents(position, rng):
    """The gas and the subhaloes of a box with these particles (Mpc/h), in the files' units."""
    cells, subhaloes = len(position), len(position) // 4
    gas = {
        "Coordinates": 1000 * position.astype(float),
        "Masses": (rng.uniform(0.5, 1.5, cells) * 2e4 / cells).astype("f4"),
        "NeutralHydrogenAbundance": rng.uniform(0, 0.02, cells).astype("f4"),
        "StarFormationRate": (rng.random(cells) < 0.01).astype("f4"),
    }
    by_type = rng.uniform(0, 0.05, (subhaloes, 6)).astype("f4")
    by_type[::3, 4] = 0
    catalogue = {
        # Some lie just outside the box, as in the real ones.
        "SubhaloPos": (1000 * rng.permutation(position)[:subhaloes] + rng.normal(0, 30, (subhaloes, 3))).astype("f4"),
        "SubhaloMass": rng.uniform(0, 1, subhaloes).astype("f4"),
        "SubhaloMassType": by_type,
    }
    return gas, catalogue


def write_box(root, layout, box, gas, catalogue, side=25, numbers=("090", "033"), **changes):
    """Returns the paths of the snapshot and of the catalogue, or of their first pieces."""
    header = {"BoxSize": 1000.0 * side, "Redshift": 2.2e-16, "Time": 1.0, "Omega0": box.parameters.omega_m}
    header |= {"HubbleParam": 0.6711, "OmegaBaryon": 0.049} | changes
    pieces, paths = PIECES if layout == "split" else 1, []
    counts = (
        {"NumPart_Total": [len(gas["Masses"]), 1, 0, 0, 1, 1], "NumFilesPerSnapshot": pieces},
        {"Nsubgroups_Total": len(catalogue["SubhaloMass"]), "NumFiles": pieces},
    )
    for stem, group, columns, count in zip(
        LAYOUTS[layout], ("PartType0", "Subhalo"), (gas, catalogue), counts, strict=True
    ):
        stem = stem.replace("_090", f"_{numbers[0]}").replace("_033", f"_{numbers[1]}")
        stem = root / stem.format(volume={25: "L25n256", 50: "L50n512"}[side], set=box.name[:2], box=box.name)
        stem.parent.mkdir(parents=True, exist_ok=True)
        names = [f"{stem}.{index}.hdf5" for index in range(pieces)] if pieces > 1 else [f"{stem}.hdf5"]
        filters = hdf5plugin.Blosc() if layout in ("current", "split") else {"compression": "gzip"}
        for index, name in enumerate(names):
            with h5py.File(name, "w") as file:
                file.create_group("Header").attrs.update(header | count)
                # The first piece of a split file has no datasets.
                for field, values in columns.items() if index or pieces == 1 else ():
                    part = np.array_split(values, max(1, pieces - 1))[index - 1]
                    file.create_dataset(f"{group}/{field}", data=part, **filters)
        paths.append(Path(names[0]))
    return paths


class _Handler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        self.server.requests.append((self.command, self.path))

    def copyfile(self, source, destination):
        destination.write(source.read()[: self.server.cut])


@contextmanager
def mirror(root):
    """Yields a server with a `url`, its `requests`, and the byte at which to `cut` every answer."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=root)) as server:
        server.url, server.requests, server.cut = f"http://127.0.0.1:{server.server_port}/", [], None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
