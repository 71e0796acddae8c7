"""Every form of a table gives the same numbers as the clean file, or a message that names the cause."""

import bz2
import gzip
import re

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.io import fits
from astropy.table import MaskedColumn, QTable, Table
from astropy.utils.masked import Masked
from hypothesis import given
from hypothesis import strategies as st

from phistar import InputError, read_fields
from phistar.survey.io import text, units
from phistar.survey.io.columns import parse_number
from phistar.survey.io.opening import open_table

Z, FLUX, NAMES = [0.1, 0.025, 0.3], [1234.5, np.nan, 7.25], ["A1", "B2", "C3"]
CLEAN = "name,z,flux\nA1,0.1,1234.5\nB2,0.025,\nC3,0.3,7.25\n"
SPACED = CLEAN.replace(",\n", ",nan\n").replace(",", " ")
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def read(source, *wanted, hdu=None):
    with open_table(source, wanted, hdu) as table:
        columns = {name: table.find(name) for name in wanted}
        chunks = [numbers for _, numbers, _ in table.chunks(columns, {})]
    return table, *(np.concatenate([chunk[name] for chunk in chunks]) for name in wanted)


def check(source, scale=None, hdu=None):
    table, z, flux = read(source, "z", "flux", hdu=hdu)
    np.testing.assert_allclose([z, flux], [Z, FLUX], rtol=1e-7)
    assert units.factor(table, table.find("flux"), "Jy", "--flux") == pytest.approx(scale)
    return table


def written(tmp_path, content):
    path = tmp_path / "table.dat"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def astropy_table():
    return Table({"name": NAMES, "z": Z, "flux": MaskedColumn([1234.5, 5, 7.25], mask=[0, 1, 0], unit="mJy")})


TEXTS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "Latin-1 elsewhere": CLEAN.replace("A1", "Boötes").encode("latin-1"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": GERMAN,
    "thousands": GERMAN.replace("1234", "1.234"),
    "quoted thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "title": "sep=;\nRedshift z and flux, 2024;;\nArea;364;\n;;\n" + GERMAN,
    "blank rows": CLEAN.replace("\n", "\n,,\n  \n") + "\n\n",
    "letter case and spaces": CLEAN.upper().replace(",", " , "),
    "quotes after spaces": CLEAN.replace("A1", ' "NGC 1, north"').replace(",0.3", ', "0.3"'),
    "newline in a cell": CLEAN.replace("A1", '"two\nlines"'),
    "separator ends rows": CLEAN.replace("\n", ",\n").replace("flux,", "flux"),
    "separator ends header": CLEAN.replace("flux", "flux,"),
    "SkyServer": "#Table1\n" + CLEAN,
    "comments and totals": CLEAN.replace("B2", "#X,0.2,3\nB2") + "Total,0.425,1241.75\n",
    "spreadsheet error": CLEAN.replace(",\n", ",#N/A\n"),
    "Fortran": CLEAN.replace("1234.5", "1.2345D+03"),
    "empty units": CLEAN.replace("flux\n", "flux\n,-,-\n"),
    "Markdown": "|name|z|flux|\n|-|-|-|\n|A1|0.1|1234.5|\n|B2|0.025||\n|C3|0.3|7.25|\n",
    "whitespace": SPACED,
    "aligned": "  " + SPACED.replace(" ", " \t  ").replace("\n", " \n   ").replace("A1", '"NGC 1"'),
    "commented header": "# z against flux\n# made in 2024\n#" + SPACED.replace("\n", "\n#\n# the end\n", 1),
    "commented header with commas": "# " + SPACED.replace("name z ", "name, z, "),
    "SExtractor": "#   1 NAME  label\n#   2 Z  redshift\n#   3 FLUX  flux\n" + SPACED.split("\n", 1)[1],
}


@pytest.mark.parametrize("content", TEXTS.values(), ids=TEXTS)
def test_text_variants(tmp_path, content):
    check(written(tmp_path, content))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("flux", "Flux (mJy)"),
        CLEAN.replace("flux\n", "flux\n,,[mJy]\n"),
        "# " + SPACED.replace("flux\n", "flux\n# - - mJy\n"),
        "#INFO\ta=1\n\n" + CLEAN.replace("flux\n", "flux\n , ,mJy\n--,-,------\n").replace(",", "\t"),
    ],
)
def test_units_in_text(tmp_path, content):
    check(written(tmp_path, content), 1e-3)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ("name,z,flux\n", "no rows"),
        (CLEAN.split("\n", 1)[1], "no header"),
        ("# z flux\n" + SPACED.split("\n", 1)[1], "no header"),
        ("# z and flux\n" + SPACED.replace("flux", "f60"), "no column 'flux'"),
        (CLEAN.replace("flux", "f60"), "no column 'flux'. Its columns are: name, z, f60"),
        (CLEAN.replace("name", "z"), "2 columns that could be 'z'"),
        (CLEAN.replace("name", "Flux").replace("flux", "FLUX"), "Flux, FLUX"),
        (CLEAN.replace("7.25", "<7.25"), "Row 3 .* '<7.25' in column 'flux'"),
        (CLEAN.replace("7.25", '"7,250"'), "Row 3 .* decimal mark or separate thousands"),
        (GERMAN.replace("7,25", "7.250"), "Row 3 .* decimal mark or separate thousands"),
        (CLEAN.replace(".", ","), "cells between commas"),
        (SPACED.replace(" nan", ""), "Row 2 .* 2 cells between spaces"),
        (SPACED.replace("name ", ""), "Row 1 .* 3 cells between spaces"),
        (CLEAN + CLEAN, "Row 4 .* 'z' in column 'z'"),
        ('z,flux,note\n0.1,2,"\n0.2,3,"\n0.3,4,ok\n', "open quote"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
    ],
)
def test_ambiguous_or_damaged_text(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(written(tmp_path, content), "z", "flux")


def test_rows_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 64)
    content = "name,z\n" + "".join(f'"a\nb",{row}\n\n' for row in range(300))
    assert read(written(tmp_path, content), "z")[1].tolist() == list(range(300))
    with pytest.raises(InputError, match="Row 301 "):
        read(written(tmp_path, content + "1,2,3\n"), "z")


@given(st.floats(allow_nan=False))
def test_numbers_round_trip_with_either_mark(value):
    assert parse_number(repr(value)) == value
    assert parse_number(repr(value).replace(".", ",").replace("-", "\N{MINUS SIGN}"), True) == value


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("fits", {}),
        ("ascii.ecsv", {}),
        ("ascii.ipac", {}),
        ("ascii.mrt", {}),
        ("votable", {}),
        ("votable", {"tabledata_format": "binary2"}),
        ("parquet", {}),
        ("hdf5", {"path": "a/b", "serialize_meta": True}),
    ],
)
def test_formats_keep_units_and_masks(tmp_path, format, options):
    path = tmp_path / "table.dat"
    astropy_table().write(path, format=format, **options)
    table = check(path, 1e-3)
    ((_, _, labels),) = table.chunks({}, {"name": "name"})
    assert [labels["name"].names[code] for code in labels["name"].codes] == NAMES
    if format not in ("parquet", "hdf5"):
        check(written(tmp_path, gzip.compress(path.read_bytes())), 1e-3)


def test_tables_in_memory():
    check(astropy_table(), 1e-3)
    check(QTable({"z": Z, "flux": Masked([1234.5, 5, 7.25] * u.mJy, mask=[0, 1, 0])}), 1e-3)
    frame = pd.DataFrame({"Z": Z, "flux": FLUX}, index=[5, 3, 9])
    for variant in (frame, frame.convert_dtypes(), frame.astype(str), frame.astype("category")):
        check(variant)
    with pytest.raises(InputError, match="holds bool"):
        read(frame > 1, "z")
    with pytest.raises(InputError, match="must be a path"):
        read(np.ones((3, 2)), "z")


def test_fits_extensions_scaling_and_shapes(tmp_path):
    columns = [
        fits.Column("Z", "1E", dim="(1)", array=np.array(Z)[:, None]),
        fits.Column("FLUX", "J", unit="MJY", null=-1, array=[4934, -1, 25]),
        fits.Column("UGRIZ", "5E", array=np.ones((3, 5))),
    ]
    galaxies = fits.BinTableHDU.from_columns(columns, name="GALAXIES")
    path = tmp_path / "a.fits"
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(Table({"x": [1]})), galaxies]).writeto(path)
    for key, value in {"TSCAL2": 0.25, "TZERO2": 1}.items():
        fits.setval(path, key, value=value, ext=2)
    check(path, 1e-3)
    with pytest.raises(InputError, match="5 values a row"):
        read(path, "ugriz")
    with pytest.raises(InputError, match="ends before its last row"):
        read(written(tmp_path, path.read_bytes()[:-2870]), "z")
    fits.append(path, np.array([(1.0, 2.0)], [("z", float), ("flux", float)]))
    with pytest.raises(InputError, match=r"2 GALAXIES, 3\. Pick one with --hdu"):
        check(path)
    for hdu in (2, "2", "galaxies"):
        check(path, 1e-3, hdu)


def test_hdf5_with_a_dataset_for_each_column(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["galaxies/z"], file["galaxies/flux"], file["header/box"] = Z, FLUX, [100.0]
        file["galaxies/flux"].attrs["units"] = "uJy"
    check(tmp_path / "a.h5", 1e-6)


@pytest.mark.parametrize(
    ("unit", "target", "scale"),
    [
        ("JY", "Jy", 1),
        ("MJy", "Jy", 1e6),
        ("nanomaggies", "Jy", 3.63078e-6),
        ("1e-26 W / (m2 Hz)", "Jy", 1),
        ("km.s-1", "km/s", 1),
        ("Mpc/h", "Mpc", 1),
        ("arcmin2", "deg2", 1 / 3600),
        ("---", "", None),
        ("SDSS asinh", "mag", None),
        ("[mJy]", "Jy", InputError),
        ("counts", "Jy", InputError),
        ("mag", "", InputError),
    ],
)
def test_declared_units(tmp_path, unit, target, scale):
    table, _ = read(written(tmp_path, f"x\ty\n{unit}\tdeg\n---\t---\n1\t2\n"), "x")
    if scale is InputError:
        with pytest.raises(InputError, match="is declared in"):
            units.factor(table, "x", target, "--x")
    else:
        assert units.factor(table, "x", target, "--x") == pytest.approx(scale)


def test_downloaded_files(real_data):
    folder = real_data / "formats"
    table, z, flux = read(folder / "vizier_3lac_high.tsv", "z", "FRad")
    assert (len(z), z[1], flux[0], table.units["FRad"]) == (1591, 1.106, 209.17, "mJy")
    assert len(read(folder / "vizier_votable_kang2010.xml", "Jmag", "[3.6]")[1]) == 50
    assert read(folder / "skyserver_table1_onerow.csv", "z")[1].tolist() == [0.04559058]
    assert len(read(folder / "sdss_z_is_a_band.csv", "redshift")[1]) == 11327
    assert (
        len(read_fields(real_data / "random_effects" / "bcg_logRR.csv", value="x", error="sigma", scale="ln"))
        == 13
    )
