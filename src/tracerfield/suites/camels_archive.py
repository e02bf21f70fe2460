"""Where a copy of CAMELS keeps its files. The copy is a directory, which is only read, or a mirror's URL."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from tracerfield.errors import TracerfieldError

Kind = Literal["catalogue", "snapshot", "initial conditions"]

VOLUMES = {25.0: "L25n256", 50.0: "L50n512"}
# The user may name the server's root, or any folder on the way down to the boxes.
PREFIXES = ("Sims/IllustrisTNG/", "IllustrisTNG/", "")
FOLDERS = ("{volume}/{set}/", "{set}/", "")
# IllustrisTNG's snapshots, by their old numbers.
REDSHIFTS = (
    *(6.01, 5.00, 4.01, 3.49, 3.01, 2.80, 2.63, 2.46, 2.30, 2.15, 2.00, 1.86, 1.73, 1.60, 1.48, 1.37, 1.26),
    *(1.14, 1.05, 0.95, 0.86, 0.77, 0.69, 0.61, 0.54, 0.47, 0.40, 0.34, 0.27, 0.21, 0.15, 0.10, 0.05, 0.00),
)
NEW_NUMBERS = (14, 18, 24, 28, *range(32, 91, 2))
REDSHIFT_TOLERANCE = 0.005
FIRST_PIECE = ".0.hdf5"
TIMEOUT_SECONDS, RETRIES, BYTES_AT_ONCE = 60, 4, 2**22


class Archive:
    """Files are named by their whole path or URL."""

    def __init__(self, location: str, redshift: float = 0.0) -> None:
        self.redshift, self.names = redshift, file_names(redshift)
        self.is_mirror = is_url(location)
        if self.is_mirror and "@" in urlsplit(location).netloc:
            raise TracerfieldError("camels: a password in the URL would reach the logs. Put it in ~/.netrc.")
        self.root = (location if self.is_mirror else str(Path(location).expanduser().absolute())).rstrip("/")
        if not (self.is_mirror or Path(self.root).is_dir()):
            raise TracerfieldError(f"camels: {location} is neither a directory nor an http or https URL.")
        self._session = _session() if self.is_mirror else None
        self._layout: dict[tuple[Kind, float], str] = {}

    def find(self, kind: Kind, box: str, side: float) -> str | None:
        """A box's file, or its first piece, in whichever layout it is."""
        patterns = [f"{folder}{{box}}/{name}" for name, folder in product(self.names[kind], self._folders(kind, side))]
        # A mirror has one layout, and each try there is a request.
        if self.is_mirror and (kind, side) in self._layout:
            patterns = [self._layout[kind, side]]
        for pattern in patterns:
            if self._exists(path := self._fill(pattern, side, box)):
                self._layout[kind, side] = pattern
                return path
        return None

    def find_table(self, side: float, of_set: str) -> str | None:
        """A set's table of parameters and seeds."""
        names = [table_name(side, of_set), *(["CosmoAstroSeed_IllustrisTNG.txt"] if of_set == "LH" else [])]
        folders = [*self._folders("snapshot", side), "{root}/Parameters/IllustrisTNG/"]
        paths = (self._fill(folder, side, of_set) + name for name, folder in product(names, folders))
        return next(filter(self._exists, paths), None)

    def pieces(self, first: str) -> Iterable[str]:
        """All of a file that may be split, in order."""
        if not first.endswith(FIRST_PIECE):
            return [first]
        return takewhile(self._exists, (f"{first.removesuffix(FIRST_PIECE)}.{index}.hdf5" for index in count()))

    @contextmanager
    def local(self, path: str, scratch: Path) -> Iterator[Path]:
        """The file itself or, from a mirror, a copy at `scratch` that is removed afterwards."""
        if not self.is_mirror:
            yield Path(path)
            return
        try:
            with self._request("GET", path) as answer, scratch.open("wb") as copy:
                answer.raise_for_status()
                copy.writelines(answer.iter_content(BYTES_AT_ONCE))
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)

    def _folders(self, kind: Kind, side: float) -> list[str]:
        # A folder that names no volume holds the 25 Mpc/h boxes.
        folders = FOLDERS if side == 25 or self.root.endswith(VOLUMES[side]) else FOLDERS[:1]
        found = ["{root}/" + prefix + folder for prefix, folder in product(PREFIXES, folders)]
        if kind != "catalogue":
            return found
        # Catalogues may lie in a parallel tree, which branches off above the root or below it.
        if "/Sims/" in f"{self.root}/":
            return found + [path.replace("{root}", "{beside}") for path in found]
        return found + [path.replace("/Sims/", "/FOF_Subfind/") for path in found if "/Sims/" in path]

    def _fill(self, pattern: str, side: float, box: str) -> str:
        beside = "/FOF_Subfind/".join(f"{self.root}/".rsplit("/Sims/", 1)).rstrip("/")
        box = quote(box, safe="") if self.is_mirror else box
        return pattern.format(root=self.root, beside=beside, volume=VOLUMES[side], set=box.split("_")[0], box=box)

    def _exists(self, path: str) -> bool:
        if not self.is_mirror:
            return Path(path).is_file()
        with self._request("HEAD", path) as answer:
            if answer.status_code in (404, 410):
                return False
            answer.raise_for_status()
            return True

    @contextmanager
    def _request(self, method: str, url: str) -> Iterator[Any]:
        from requests import RequestException

        assert self._session is not None
        try:
            with self._session.request(method, url, stream=method == "GET", timeout=TIMEOUT_SECONDS) as answer:
                yield answer
        except RequestException as error:
            raise TracerfieldError(f"{url} could not be fetched whole: {error}") from None


def file_names(redshift: float) -> dict[Kind, list[str]]:
    """In a box's folder, the new number first. An old number may be another redshift's new one: the header tells."""
    nearest = sorted(REDSHIFTS, key=lambda other: abs(other - redshift))
    if abs(nearest[0] - redshift) >= REDSHIFT_TOLERANCE:
        raise TracerfieldError(
            f"redshift: CAMELS has no z = {redshift:g}. The nearest are at {nearest[0]:g} and {nearest[1]:g}."
        )
    old = REDSHIFTS.index(nearest[0])

    def names(stems: tuple[str, str], folder: str) -> list[str]:
        forms = ("{1}_{0:03}.hdf5", folder + "_{0:03}/{1}_{0:03}" + FIRST_PIECE)
        return [form.format(number, stem) for number, form, stem in product((NEW_NUMBERS[old], old), forms, stems)]

    return {
        "catalogue": names(("groups", "fof_subhalo_tab"), "groups"),
        "snapshot": names(("snapshot", "snap"), "snapdir"),
        "initial conditions": ["ICs/2LPT.param"],
    }


def is_url(location: str) -> bool:
    """Whether it names a mirror."""
    return urlsplit(location).scheme in ("http", "https")


def table_name(side: float, of_set: str) -> str:
    """As CAMELS publishes it."""
    return f"CosmoAstroSeed_IllustrisTNG_{VOLUMES[side]}_{of_set}.txt"


def _session() -> Any:
    # Every cluster job imports this module, and few need a mirror.
    import requests
    from urllib3 import Retry

    session, retry = requests.Session(), Retry(RETRIES, backoff_factor=0.5, status_forcelist=(429, 500, 502, 503, 504))
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(max_retries=retry))
    return session
