"""From a table and options to a sample: magnitudes, windows, dropped rows, fields and large files."""

import json
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.cosmology import FlatLambdaCDM
from astropy.table import QTable, Table
from catalogues import COSMOLOGY, OPTIONS, SDSS, draw

import phistar as ps
from phistar import InputError, read_catalog
from phistar.survey import store


@pytest.fixture
def table():
    return draw(400)


def test_every_term_applies_to_a_galaxy_and_its_limits(table):
    extra = {"k_poly": (0.1, 2), "evolution": "1.5", "pivot": 0.1, "h0": 70, "omega_m": 0.25}
    sample = read_catalog(table, **OPTIONS, bright_limit=14, **extra)
    z, r = table[table.r >= 14].to_numpy().T
    offset = FlatLambdaCDM(70, 0.25).distmod(z).value + 0.1 + 2 * z - 1.5 * (z - 0.1)
    for found, mag in [(sample.abs_mag, r), (sample.abs_faint, 17.6), (sample.abs_bright, 14)]:
        assert found == pytest.approx(mag - offset, abs=1e-8, rel=0)
    assert sample.origin.conventions["magnitude"] == "M"
    assert sample.origin.conventions["k_correction"] == "K = 0.1 + 2 z"
    assert (sample.origin.rows - 1 == np.flatnonzero(table.r >= 14)).all()


def test_conventions_are_those_that_applied(table):
    origin = read_catalog(table, **OPTIONS, abs_mag_range=(-np.inf, -17)).origin
    assert origin.conventions["magnitude"] == "M - 5 log h"
    assert origin.conventions["k_correction"] == "no K-correction"
    json.dumps([origin.cuts, origin.conventions, origin.dropped], allow_nan=False)


def test_velocities_fluxes_and_units_give_the_same_sample(table):
    plain = read_catalog(table, **OPTIONS)
    mjy = 10 ** (0.4 * (16.4 - table.r.to_numpy()))
    other = QTable({"v": table.z.to_numpy() * 299792458 * u.m / u.s, "f": mjy * u.mJy})
    limit = 10 ** (0.4 * (16.4 - 17.6))
    other["lim"] = limit * 1e3 * u.uJy
    for flux_limit in (limit, "lim"):
        sample = read_catalog(other, cz="V", flux="f", flux_limit=flux_limit, z_range=(0.02, 0.22))
        assert sample.abs_mag == pytest.approx(plain.abs_mag)
        assert sample.abs_faint == pytest.approx(plain.abs_faint)


def test_distances_are_euclidean(table):
    table = QTable({"d": table.z.to_numpy() * 3e6 * u.kpc, "r": table.r})
    sample = read_catalog(table, distance="d", mag="r", mag_limit="17.6", distance_range=(0, 1000))
    assert sample.abs_mag == pytest.approx(table["r"] - 5 * np.log10(table["d"].to_value("pc") / 10))
    assert sample.placement.survey.volume[-1] == pytest.approx(1e9 / 3 * math.radians(1) ** 2)
    assert sample.origin.conventions["magnitude"] == "M"


def test_absolute_range_drops_and_clips(table):
    table.loc[0] = 0.1, 17.6
    edge = 17.6 - COSMOLOGY.distmod(0.1).value
    sample = read_catalog(table, **OPTIONS, abs_mag_range=(edge, -18))
    assert sample.abs_faint.max() == -18
    assert (sample.abs_bright == edge).all()
    assert sample.origin.dropped["window of zero width"] == 1
    assert len(sample) + sum(sample.origin.dropped.values()) == len(table)


def test_column_of_k_corrections_has_an_envelope(table):
    table["k"] = 2 * table.z + np.random.default_rng(0).normal(0, 0.02, len(table))
    sample = read_catalog(table, **OPTIONS, k_correction="k")
    assert sample.abs_faint == pytest.approx(17.6 - COSMOLOGY.distmod(table.z.to_numpy()).value - table.k)
    survey = sample.placement.survey
    least, most = survey.offsets - COSMOLOGY.distmod(survey.distance).value - 2 * survey.distance
    assert least == pytest.approx(-0.06, abs=0.04) and most == pytest.approx(0.06, abs=0.04)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_galaxy_at_its_limits_is_kept(table, dtype):
    table["f"] = 5.24 * 10 ** (0.4 * (17.6 - table.r))
    table.loc[0], table.loc[1] = (0.02, 17.6, 5.24), (0.22, 17.6, 5.24)
    table.loc[2, "r"] = 17.6001
    table = table.astype(dtype)
    sample = read_catalog(table, **OPTIONS)
    assert sample.origin.dropped == {"fainter than the limit": 1}
    assert sample.abs_mag[0] == sample.abs_faint[0]
    fluxes = Table.from_pandas(table, units={"f": u.mJy})
    assert len(read_catalog(fluxes, z="z", flux="f", flux_limit=5.24, z_range=(0.02, 0.22))) == len(table)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_invalid_rows_are_counted_by_reason(table, dtype):
    table["w"], table["k"] = 1.5, 0.1
    cells = [("z", -9999), ("z", 9.9999), ("z", 99), ("z", 0), ("z", np.nan), ("z", np.inf), ("z", 0.5)]
    cells += [("r", 99), ("r", -99), ("r", 0), ("r", np.nan), ("w", 0), ("k", -99)]
    for row, (column, value) in enumerate(cells):
        table.loc[row, column] = value
    assert read_catalog(table.astype(dtype), **OPTIONS, weight="w", k_correction="k").origin.dropped == {
        "redshift missing": 2,
        "redshift is a placeholder": 3,
        "redshift zero or negative": 1,
        "magnitude missing": 1,
        "magnitude is a placeholder": 3,
        "K-correction is a placeholder": 1,
        "weight zero or negative": 1,
        "outside the redshift range": 1,
    }


def test_flux_placeholders_are_seen_before_units_change(table):
    flux = 10 ** (0.4 * (17.6 - table.r.to_numpy()))
    flux[:8] = [9999, -9999, 0, -0.1, 99, 99, 99, 99.9]
    sample = read_catalog(
        Table({"z": table.z, "f": flux * u.mJy}), z="z", flux="f", flux_limit=1, z_range=(0.02, 0.22),
        abs_mag_range=(-24, 0),
    )  # fmt: skip
    assert sample.origin.dropped["flux is a placeholder"] == 5
    assert sample.origin.dropped["flux zero or negative"] == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"z": None}, "exactly one of --z, --cz, --distance"),
        ({"z": "redshift"}, "no column 'redshift'. Its columns are: z, r"),
        ({"mag": "z"}, "both --z and --mag"),
        ({"mag_limit": None}, "needs --mag-limit"),
        ({"mag_limit": np.ones(400)}, "plain number"),
        ({"mag_limit": 5}, "No galaxy passes .*fainter than the limit: 400"),
        ({"bright_limit": 18}, "must be brighter"),
        ({"z_range": (0.2, 0.1)}, "smaller first"),
        ({"z_range": (500, 15000)}, "divide km/s"),
        ({"evolution": 1.6}, "go together"),
        ({"h0": 0.7}, "--h0"),
        ({"area": -1}, "--area"),
        ({"k_poly": "1,x"}, "--k-poly"),
        ({"k_poly": [1], "k_correction": "r"}, "twice"),
        ({"field_area": 4}, "needs --field"),
        ({"regions": 4}, "no column 'ra'"),
        ({"z": None, "distance": "z"}, "--z-range needs redshifts"),
        ({"z": None, "z_range": None, "distance": "z", "omega_m": 0.3}, "--omega-m needs redshifts"),
    ],
)
def test_bad_options_get_one_line(table, change, message):
    with pytest.raises(InputError, match=message) as error:
        read_catalog(table, **OPTIONS | change)
    assert "\n" not in str(error.value)


def test_fields_and_their_areas(table):
    table["field"] = np.resize(["G12", "G9"], len(table))
    table.loc[0, ["z", "field"]] = 0.9, "G15"
    table.loc[1, "field"] = None
    table["deg2"] = table.field.map({"G9": 1.0, "G12": 2.0, "G15": 4.0})
    sample = read_catalog(table, **OPTIONS, field="field", field_area="deg2")
    assert sample.regions.names == ("G9", "G12", "G15")
    assert np.bincount(sample.regions.of_galaxy, minlength=3).tolist() == [199, 199, 0]
    assert sample.regions.of_galaxy[:2].tolist() == [1, 0]
    assert (sample.placement.survey.areas.tolist(), sample.area) == ([1, 2, 4], 7)
    assert sample.origin.dropped["field missing"] == 1
    assert read_catalog(table, **OPTIONS, field="field", field_area="2").area == 6
    assert read_catalog(table, **OPTIONS, field="field", area=6).placement.survey.areas.tolist() == [6]
    with pytest.raises(InputError, match="add up to 7 square degrees, but --area is 8"):
        read_catalog(table, **OPTIONS, field="field", field_area="deg2", area=8)
    table.loc[9, "deg2"] = 3
    with pytest.raises(InputError, match="Row 10 gives field 'G9' an area of 3"):
        read_catalog(table, **OPTIONS, field="field", field_area="deg2")
    table.loc[9, "field"] = "g9"
    with pytest.raises(InputError, match="both 'G9' and 'g9'"):
        read_catalog(table, **OPTIONS, field="field")


@pytest.mark.parametrize("count", [2, 7, 16])
def test_regions_are_equal_and_compact_across_ra_zero(table, count):
    random = np.random.default_rng(1)
    ra = random.uniform(-40, 40, len(table))
    table["RAJ2000"], table["DEJ2000"] = ra % 360, random.uniform(-1, 1, len(table))
    regions = read_catalog(table, **OPTIONS, regions=count).regions
    assert np.ptp(np.bincount(regions.of_galaxy, minlength=count)) <= 1
    assert max(np.ptp(ra[regions.of_galaxy == region]) for region in range(count)) < 1.7 * 80 / count
    with pytest.raises(InputError, match="different positions"):
        read_catalog(table.assign(RAJ2000=1.0, DEJ2000=2.0), **OPTIONS, regions=count)


@pytest.mark.parametrize("suffix", ["parquet", "fits", "csv"])
def test_large_catalogue_spills_and_changes_nothing(tmp_path, monkeypatch, suffix):
    table = draw(150_000)
    table["field"] = np.arange(len(table)) // 40_000
    table.loc[140_000, "r"] = -9999
    path = tmp_path / f"large.{suffix}"
    if suffix == "fits":
        Table.from_pandas(table).write(path)
    else:
        getattr(table, f"to_{suffix}")(path, index=False)
    whole = read_catalog(table, **OPTIONS, field="field")
    monkeypatch.setattr(store, "SPILL", 70_000)
    spilled = read_catalog(path, **OPTIONS, field="field")
    assert type(spilled.abs_mag) is np.ndarray
    assert type(spilled.abs_mag.base.obj).__name__ == "mmap"
    assert not spilled.abs_mag.flags.writeable
    assert np.array_equal(spilled.abs_mag, whole.abs_mag)
    assert np.array_equal(spilled.regions.of_galaxy, whole.regions.of_galaxy)
    assert spilled.origin.rows[139_999:140_001].tolist() == [140_000, 140_002]


def test_fits_needs_neither_pandas_nor_arrow(tmp_path, table):
    Table.from_pandas(table).write(tmp_path / "a.fits")
    code = f"import sys, phistar; phistar.read_catalog('a.fits', **{OPTIONS}); "
    code += "assert not {'pandas', 'pyarrow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_real_catalogues(real_data):
    stripe = real_data / "sdss_dr7_stripe.fits"
    assert len(read_catalog(stripe, **SDSS)) == 23277
    assert len(read_catalog(stripe, **SDSS, abs_mag_range=(-22, -18))) == 22061
    assert len(read_catalog(stripe, **SDSS, evolution=1.62, pivot=0.1)) == 23277
    iras = {"distance": "D", "flux": "F60", "flux_limit": "5.24", "distance_range": (1, 1000)}
    assert len(read_catalog(real_data / "iras_rbgs.txt", **iras)) == 623
    gama = {"z": "ZGAMA", "mag": "R_PETRO", "mag_limit": 19.8, "z_range": (0.039, 0.263), "field": "FIELD"}
    sample = read_catalog(real_data / "gama_three_fields.fits", **gama)
    assert (len(sample), sample.regions.names, sample.area) == (9241, ("G9", "G12", "G15"), None)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the kernel's account of mapped pages")
def test_a_fit_leaves_no_spilled_column_in_memory(table, monkeypatch):
    def resident(column):
        entry = Path("/proc/self/smaps").read_text().split(f"\n{column.ctypes.data:x}-")[1]
        return int(re.search(r"Rss: +(\d+) kB", entry)[1]) * 1024

    monkeypatch.setattr(store, "SPILL", 100)
    fields = np.arange(len(table)) % 3
    sample = read_catalog(table.assign(field=fields), **OPTIONS, field="field", area=100)
    assert ps.fit(ps.Schechter(), sample).jackknife["replicates"] == 3
    columns = [
        sample.abs_mag,
        sample.abs_faint,
        sample.placement.distance,
        sample.regions.of_galaxy,
    ]
    assert [resident(column) for column in columns] == [0] * 4
    assert sample.abs_mag.sum() < 0 and resident(sample.abs_mag) >= sample.abs_mag.nbytes
