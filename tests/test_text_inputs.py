import pytest

from tracerfield.errors import TracerfieldError
from tracerfield.parameters import Parameters
from tracerfield.settings.study import Study
from tracerfield.suites.camels_table import Box, read_table
from tracerfield.suites.spectrum_file import read_spectrum

TABLE = (
    "#Name Omega_m sigma_8 A_SN1 A_AGN1 A_SN2 A_AGN2 seed\nLH_0 0.31 0.9 3.1 1.1 0.6 0.5 0\nLH_1 0.2 0.7 0.3 2 1 2 1\n"
)
BOXES = [
    Box("LH_0", Parameters(0.31, 0.9, 3.1, 1.1, 0.6, 0.5), 0),
    Box("LH_1", Parameters(0.2, 0.7, 0.3, 2, 1, 2), 1),
]
SPECTRUM = "# k P\n1e-3 4000.5\n0.1 5500\n10 0.25\n"

AS_SAVED = {
    "plain": str.encode,
    "commas": lambda text: text.replace(" ", ",").encode(),
    "semicolons and quotes": lambda text: ('"' + text.replace(" ", '";"').replace("\n", '"\n"') + '"').encode(),
    "decimal commas": lambda text: text.replace(" ", ";").replace(".", ",").encode(),
    "windows": lambda text: text.replace(" ", "\t").replace("\n", "\r\n").encode("utf-16"),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "title and empty rows": lambda text: ("Mes données, café\n\n" + text.replace("\n", "\n,,\n")).encode("cp1252"),
    "title with a year": lambda text: ("2024 run of CAMB\n" + text).encode(),
    "header without #": lambda text: text.replace("#", "").encode(),
    "comments": lambda text: text.replace("\n", " # checked\n# more\n").encode(),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "input.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "input.txt"

    return save


@pytest.mark.parametrize("form", AS_SAVED)
def test_table_as_people_save_it(saved, form):
    assert read_table(saved(AS_SAVED[form](TABLE))) == BOXES


@pytest.mark.parametrize("form", AS_SAVED)
def test_spectrum_as_people_save_it(saved, form):
    spectrum = read_spectrum(saved(AS_SAVED[form](SPECTRUM)))
    assert (spectrum.k.tolist(), spectrum.power.tolist()) == ([1e-3, 0.1, 10], [4000.5, 5500, 0.25])


def test_columns_are_found_by_name(saved):
    text = "SEED,name,SIGMA8,omega_m,a_sn1,a_sn2,a_agn1,a_agn2,note\n0,LH_0,0.9,0.31,3.1,0.6,1.1,0.5,x\n"
    assert read_table(saved(text)) == BOXES[:1]


def test_a_row_with_a_name_of_its_own_is_kept(saved):
    assert [box.name for box in read_table(saved(TABLE.replace("LH_0", "mine")))] == ["mine", "LH_1"]


def test_only_the_hypercube_is_taken_from_a_table_of_all_sets(saved):
    assert read_table(saved(TABLE + "EX_1 0.3 0.8 1 100 1 1 13560\n")) == BOXES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("A_SN2", "wind", "a_sn2"),
        ("0.31", "0,31", "line 2.*comma"),
        ("0.31", "0.61", "line 2: omega_m is 0.61"),
        ("0.31", "nan", "line 2: omega_m"),
        ("LH_0", '""', "line 2: the box has no name"),
        ("0.7", "high", "line 3: sigma_8"),
        (" 2 1\n", " 2 1.5\n", "line 3.*whole"),
        (" 2 1\n", " 2 4294967296\n", "line 3: seed"),
    ],
)
def test_a_bad_table_names_the_cause(saved, old, new, message):
    with pytest.raises(TracerfieldError, match=message):
        read_table(saved(TABLE.replace(old, new)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "two or more rows"),
        ("0,1 5500,5\n10 0,25\n", "line 1.*decimal points"),
        ("0.1 13 5500\n10 37 0.25\n", "line 1.*two numbers"),
        ("0.1 5500 linear\n10 0.25 linear\n", "line 1.*two numbers"),
        ("-3 3.6\n-1 3.7\n", "not logarithms"),
        ("4000 0.001\n5500 0.1\n0.25 10\n", "k, then P"),
        ("0.1 5500\n1 nan\n10 0.25\n", "row 2"),
    ],
)
def test_a_bad_spectrum_names_the_cause(saved, text, message):
    with pytest.raises(TracerfieldError, match=message):
        read_spectrum(saved(text))


def test_the_real_tables_agree(published):
    current = published / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_LH.txt"
    combined = published / "camels_params/CosmoAstroSeed_IllustrisTNG.txt"
    assert [box.seed for box in read_table(current)] == list(range(1000))
    folders = {Study({"camels_table": path}).targets["targets"].folder for path in (current, combined)}
    assert len(folders) == 1


def test_a_table_that_does_not_span_the_prior_is_refused(published):
    table = published / "camels_params/CosmoAstroSeed_IllustrisTNG_L25n256_CV.txt"
    with pytest.raises(TracerfieldError, match=r"prior\.omega_m: camels_table only covers"):
        Study({"camels_table": table, "target_boxes": {"count": 27}})
