"""Mistakes that would give a wrong luminosity function stop the run, and sound catalogues do not."""

import re

import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table
from catalogues import COSMOLOGY, OPTIONS, SDSS, draw, schechter

from phistar import InputError, read_catalog

WIDE = OPTIONS | {"z_range": (0, 3)}


def stop(source, match, **options):
    with pytest.raises(InputError, match=match) as error:
        read_catalog(source, **options)
    assert "\n" not in str(error.value)
    return str(error.value)


def suggestion(message):
    option, *ends = re.search(r"Try --(\S+) (\S+) (\S+),", message).groups()
    return {option.replace("-", "_"): ends}


def power_law(beta):
    return lambda mag: 1 / ((x := 10 ** (0.4 * (-20.5 - mag))) ** 0.3 + x ** -(1 + beta))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"z": "band"}, "z band, not redshifts.*perhaps z_spec"),
        ({"z": "band", "z_range": None}, "z band"),
        ({"z": "band", "z_range": (10, 20)}, "z band"),
        ({"z": "cz"}, "velocities or distances"),
        ({"z": "speed"}, "declared in 'km / s'.*give it as --cz"),
        ({"z": None, "cz": "z"}, "looks like redshifts"),
        ({"z": None, "z_range": None, "distance": "cz", "distance_range": (1, 1e5)}, "says velocities"),
        ({"z": None, "z_range": None, "distance": "z", "distance_range": (0, 1)}, "says redshifts"),
        ({"mag": "absolute"}, "absolute magnitudes"),
        ({"mag": "flux"}, "Give fluxes as --flux"),
        ({"mag": None, "mag_limit": None, "flux": "r", "flux_limit": 17.6}, "Give magnitudes as --mag"),
        ({"mag": None, "mag_limit": None, "flux": "speed", "flux_limit": 1}, "converts to Jy"),
        ({"weight": "completeness"}, "looks like completeness"),
        ({"weight": "percent"}, "looks like completeness"),
    ],
)
def test_mixed_up_columns(options, message):
    table = Table.from_pandas(draw(300))
    z, r = table["z"], table["r"]
    table.update({"band": r - 0.7, "z_spec": z, "cz": 3e5 * z, "speed": 3e5 * z * u.km / u.s})
    table.update(
        {"absolute": r - 38, "flux": 5 * 10 ** (0.4 * (17.6 - r)), "completeness": np.minimum(8 * z, 1)}
    )
    table["percent"] = 100 * table["completeness"]
    stop(table, message, **OPTIONS | options)


def test_placeholders_in_most_rows_are_not_a_mix_up():
    table = draw(1000)
    table.loc[:599, "z"], table.loc[200:799, "r"] = 9.9999, -9999
    assert len(read_catalog(table, **OPTIONS)) == 200


def test_missing_range_suggests_one_that_works():
    table = draw(2000)
    table.loc[:9, "z"], table.loc[10:19, "z"] = 2.5, 1e-5
    message = stop(table, "--z-range is required", **OPTIONS | {"z_range": None})
    assert 1900 < len(read_catalog(table, **OPTIONS | suggestion(message))) <= 1980


@pytest.mark.parametrize(("n", "limit"), [(30, 21), (200, 18.2), (3000, 17.77), (100_000, 17.7)])
def test_limit_fainter_than_the_data(n, limit):
    message = stop(draw(n), "run out", **OPTIONS | {"mag_limit": limit})
    assert float(message.split()[-1][:-1]) == pytest.approx(17.6, abs=0.01 + 2 / n)


def test_limit_is_checked_past_stragglers_in_columns_and_in_fluxes():
    table = draw(3000)
    table["limit"], table["f"] = 19.0, 5.24 * 10 ** (0.4 * (17.6 - table.r))
    stop(table, "1.40 mag short of the limits in column 'limit'", **OPTIONS | {"mag_limit": "limit"})
    stop(table, "such as --flux-limit 5.24", z="z", flux="f", flux_limit=1, z_range=(0.02, 0.22))
    table.loc[:29, "r"] = np.linspace(17.7, 19, 30)
    stop(table, r"such as --mag-limit 17\.[56]", **OPTIONS | {"mag_limit": 19})


def test_counts_that_trail_off_are_not_complete():
    table = draw(20_000, limit=19)
    table = table[np.random.default_rng(0).random(len(table)) < 1 / (1 + np.exp((table.r - 17) / 0.3))]
    stop(table, r"such as --mag-limit 1[67]\.", **OPTIONS | {"mag_limit": 22})


def test_unstated_cuts():
    table = draw(5000)
    cut = table[table.r - COSMOLOGY.distmod(table.z.to_numpy()).value < -20]
    stop(cut, "--abs-mag-range -99 -20.00", **OPTIONS)
    assert len(read_catalog(cut, **OPTIONS, abs_mag_range=(-99, -20))) == len(cut)
    assert "--bright-limit 15.5" in read_catalog(table[table.r > 15.5], **OPTIONS).origin.notes[0]


def test_rounded_or_sparsely_sampled_magnitudes_reach_their_limit():
    table = draw(20_000, limit=17.75)
    read_catalog(table.round({"r": 1}).query("r < 17.75"), **OPTIONS | {"mag_limit": 17.75})
    table["w"] = np.where(table.r > 17, 20.0, 1.0)
    read_catalog(
        table[(table.r <= 17) | (table.index % 20 == 0)], **OPTIONS | {"mag_limit": 17.75}, weight="w"
    )


@pytest.mark.parametrize(
    ("shape", "z_range", "options"),
    [
        (schechter, (0, 0.3), {}),
        (power_law(-3.1), (0.001, 1), {}),
        (power_law(-2.6), (0.001, 2), {}),
        (schechter, (0.05, 0.052), {}),
        (lambda mag: schechter(mag, 0.5), (0.005, 0.006), {}),
        (lambda mag: np.exp(-0.5 * (mag + 20) ** 2), (0.005, 0.02), {}),
        (schechter, (0.02, 0.1), {"abs_mag_range": (-24, -19.9)}),
        (schechter, (0.02, 0.22), {"bright_limit": 16.5}),
    ],
)
def test_sound_catalogues_pass(shape, z_range, options):
    table = draw(100_000, 1, shape, z_range)
    for n, repeats in [(20, 15), (200, 15), (2000, 30), (100_000, 1)]:
        for start in range(0, n * repeats, n):
            read_catalog(table[start : start + n], **OPTIONS | {"z_range": z_range} | options)


@pytest.mark.parametrize(
    ("n", "wild", "word"),
    [
        (500, [2.0], "bright"),
        (500, [1.2, 1.25, 1.3], "bright"),
        (500, [1e-5], "faint"),
        (5000, np.linspace(0.6, 2.9, 100), "bright"),
        (5000, np.geomspace(1e-5, 5e-4, 30), "faint"),
        (200_000, [1.5], "bright"),
    ],
)
def test_wild_redshifts_are_named_and_the_remedy_works(n, wild, word):
    table = draw(n)
    table.loc[7 : 6 + len(wild), "z"] = wild
    message = stop(table, f"absurdly {word}", **WIDE)
    named = re.search(r"rows? ([\d, ]+)", message)[1].replace(",", " ").split()
    assert {int(row) for row in named} <= set(range(8, 8 + len(wild)))
    assert 0.95 * n < len(read_catalog(table, **WIDE | suggestion(message))) <= n - len(wild)


def test_wild_magnitude_is_cut_in_absolute_magnitude():
    table = draw(1000)
    table.loc[4] = 0.1, 8.0
    message = stop(table, "row 5 would be absurdly bright.*--abs-mag-range", **OPTIONS)
    assert len(read_catalog(table, **OPTIONS | suggestion(message))) == 999


@pytest.mark.parametrize("z_range", [None, (0, 3), (0.02, 1), (0.02, 0.6), (0, 0.22), (1e-4, 0.22)])
@pytest.mark.parametrize("options", [OPTIONS, SDSS])
def test_stripe_with_wild_redshifts(real_data, options, z_range):
    stripe = real_data / "sdss_dr7_stripe.fits"
    message = stop(stripe, "Try --z-range", **options | {"z_range": z_range})
    assert len(read_catalog(stripe, **options | suggestion(message))) > 22_000


def test_real_mistakes(real_data):
    stop(real_data / "sdss_dr7_stripe.fits", "such as --mag-limit 17.6", **SDSS | {"mag_limit": 17.77})
    band = real_data / "formats" / "sdss_z_is_a_band.csv"
    stop(band, "z band.*perhaps redshift", **OPTIONS)
    assert len(read_catalog(band, **OPTIONS | {"z": "redshift", "z_range": (0.01, 0.02)})) > 5000
    iras = {"distance": "D", "flux": "F60", "distance_range": (1, 1000)}
    stop(real_data / "iras_rbgs.txt", "such as --flux-limit 5.24", flux_limit=1, **iras)
