"""A survey that is declared field by field."""

import json

import numpy as np
import pandas as pd
import pytest
import surveys
from astropy import units as u
from astropy.table import QTable
from surveys import LAYERS, TRUTH

import phistar as ps
from phistar.cli import main

COLUMNS = {"z": "z", "mag": "mag"}


@pytest.fixture(scope="module")
def galaxies():
    return surveys.fields(np.random.default_rng(0), LAYERS, None)


def phi_star(source, **options):
    return ps.fit(ps.Schechter(), ps.read_catalog(source, **options)).params["phi_star"]


def test_each_field_cuts_by_its_own_limits_and_range(galaxies):
    tighter = LAYERS.assign(
        mag_limit=LAYERS["mag_limit"] - 0.3, z_max=LAYERS["z_max"] - 0.02, bright_limit=[15, None, 14, None]
    )
    sample = ps.read_catalog(galaxies, **COLUMNS, field_table=tighter)
    own = galaxies[["z", "mag", "field"]].merge(tighter, how="left")
    kept = (own["mag"] <= own["mag_limit"]) & (own["z"] <= own["z_max"]) & ~(own["mag"] < own["bright_limit"])
    assert (sample.origin.rows - 1).tolist() == np.flatnonzero(kept).tolist()
    assert sample.abs_faint - sample.abs_mag == pytest.approx((own["mag_limit"] - own["mag"])[kept])
    assert sample.abs_mag - sample.abs_bright == pytest.approx(
        (own["mag"] - own["bright_limit"]).fillna(np.inf)[kept]
    )
    assert sample.area == 164


def test_the_tighter_of_an_option_and_the_table_applies(galaxies):
    cut = LAYERS.assign(
        mag_limit=LAYERS["mag_limit"].clip(upper=17.3), z_min=LAYERS["z_min"].clip(lower=0.03)
    )
    expected = phi_star(galaxies, **COLUMNS, field_table=cut)
    assert phi_star(
        galaxies, **COLUMNS, field_table=LAYERS, mag_limit=17.3, z_range=(0.03, 0.3)
    ) == pytest.approx(expected)
    blank = cut.assign(mag_limit=[None, None, None, 16.5])
    assert phi_star(galaxies, **COLUMNS, field_table=blank, mag_limit=17.3) == pytest.approx(expected)


def test_a_field_outside_the_range_adds_no_volume(galaxies):
    options = {**COLUMNS, "z_range": (0.12, 0.2)}
    expected = phi_star(galaxies[galaxies["field"] < "F2"], **options, field_table=LAYERS[:2])
    assert phi_star(galaxies, **options, field_table=LAYERS) == pytest.approx(expected)


def test_units_order_and_fluxes_change_nothing(galaxies):
    expected = phi_star(galaxies, **COLUMNS, field_table=LAYERS)
    table = QTable.from_pandas(LAYERS[::-1].rename(columns={"field": "Field"}))
    table["area"] = (table["area"] * u.deg**2).to(u.arcmin**2)
    assert phi_star(galaxies, **COLUMNS, field_table=table) == pytest.approx(expected)
    assert phi_star(
        galaxies, **COLUMNS, field_table=LAYERS.drop(columns="mag_limit"), mag_limit="mag_limit"
    ) == pytest.approx(expected)

    fluxes = QTable.from_pandas(galaxies[["z", "field"]])
    fluxes["f"] = 10 ** (0.4 * (16.4 - galaxies["mag"].to_numpy())) * u.mJy
    limits = 10 ** (0.4 * (16.4 - np.array(table["mag_limit"])))
    del table["mag_limit"]
    for table["flux_limit"] in limits, limits * 1e3 * u.uJy:  # without a unit, that of the fluxes
        assert phi_star(fluxes, z="z", flux="f", field_table=table) == pytest.approx(expected)


def test_the_command_line_fits_the_mock_of_a_field_table(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PHISTAR_CACHE", "off")
    monkeypatch.chdir(tmp_path)
    LAYERS.to_csv("fields.csv", index=False)
    assert main(["mock", "a.csv", "--field-table", "fields.csv", "--params", "phi_star=0.01"]) == 0
    assert main([*capsys.readouterr().out.split()[1:], "--models", "schechter", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    fit = result["models"]["schechter"]
    assert (result["dropped"], result["cuts"]["field_table"], result["variance"]["n_fields"]) == (
        {},
        "fields.csv",
        4,
    )
    assert all(abs(fit["params"][name] - TRUTH[name]) < 3 * fit["errors"][name] for name in TRUTH)


def test_a_mock_has_each_fields_own_number_and_redshifts():
    table = LAYERS.assign(area=20 * LAYERS["area"])
    ours, theirs = (
        ps.mock(ps.Schechter(), TRUTH, field_table=table),
        surveys.fields(np.random.default_rng(0), table, None),
    )
    for name in table["field"]:
        one, other = (each[each["field"] == name] for each in (ours, theirs))
        assert abs(len(one) - len(other)) < 3.5 * np.sqrt(2 * len(one))
        for column in "z", "mag":
            assert one[column].mean() == pytest.approx(other[column].mean(), abs=5 * one[column].sem())
            assert one[column].max() == pytest.approx(other[column].max(), abs=0.005)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (LAYERS[1:], {}, "Row 1 is in field 'F0', which the field table does not list"),
        (pd.concat([LAYERS, LAYERS[:1]]), {}, "rows 1, 5 of the field table, the label is repeated"),
        (LAYERS.assign(area=[1, None, 1, 1]), {}, "row 2 .* the area is missing"),
        (LAYERS.drop(columns="area"), {}, "no column 'area'"),
        (LAYERS.assign(area=2e4), {}, "more than the whole sky"),
        (LAYERS.assign(mag_limit=[19, -99, 17.6, 16.5]), {}, "row 2 .* placeholder"),
        (LAYERS.assign(mag_limit=[19, None, 17.6, 16.5]), {}, "Field 'F1' has no faint limit"),
        (LAYERS.assign(bright_limit=17), {}, "Field 'F3' has a bright limit that is not brighter"),
        (LAYERS.assign(z_min=0.09), {}, "row 4 .* range of distance is empty"),
        (LAYERS.rename(columns={"z_max": "zmax"}), {}, "'zmax' .* would be ignored.*z_max"),
        (LAYERS.rename(columns={"mag_limit": "depth"}), {"mag_limit": 19}, "'depth' .* would be ignored"),
        (
            LAYERS.assign(mag_limit=LAYERS["mag_limit"] + 1),
            {},
            "1.00 mag short of the limits in the field table",
        ),
        (LAYERS.drop(columns=["z_min", "z_max"]), {}, "--z-range is required"),
        (LAYERS, {"area": 100}, "add up to 164 square degrees"),
        (LAYERS, {"field_area": 4}, "both give the fields' areas"),
        (LAYERS, {"regions": 4}, "both divide the sky"),
    ],
)
def test_a_bad_table_names_the_cause(galaxies, table, options, message):
    with pytest.raises(ps.InputError, match=message):
        ps.read_catalog(galaxies, **COLUMNS, field_table=table, **options)


@pytest.mark.parametrize(
    ("column", "factor"),
    [("area (sq. arcmin)", 3600), ("area_sqarcsec", 3600**2), ("area_sr", (np.pi / 180) ** 2)],
)
def test_an_areas_unit_may_be_in_its_name(galaxies, column, factor):
    options = {**COLUMNS, "z_range": (0.05, 0.08), "mag_limit": 16.5, "field": "field"}
    renamed = galaxies.assign(**{column: galaxies["area"] * factor})
    assert ps.read_catalog(renamed, **options, field_area=column).area == pytest.approx(164)
    with pytest.raises(ps.InputError, match="declared in 'arcmin'"):
        ps.read_catalog(galaxies.rename(columns={"area": "a (arcmin)"}), **options, field_area="a (arcmin)")


def test_sky_columns_and_labels_saved_as_decimals_change_nothing(galaxies, tmp_path):
    numbered = galaxies.assign(field=galaxies["field"].str[1].astype(int))
    table = LAYERS.assign(field=np.arange(4.0), ra_min=10, dec_max=2, max_ra=12, radius_arcmin=30)
    table.to_csv(tmp_path / "fields.csv", index=False)
    expected = phi_star(galaxies, **COLUMNS, field_table=LAYERS)
    assert phi_star(numbered, **COLUMNS, field_table=tmp_path / "fields.csv") == pytest.approx(expected)


def test_a_mock_does_not_cut_a_tables_redshifts_to_its_own_default():
    with pytest.raises(ps.InputError, match="Give --z-range"):
        ps.mock(ps.Schechter(), TRUTH, field_table=LAYERS.drop(columns="z_min"))


def test_a_bright_survey_and_a_faint_one_are_not_taken_for_fluxes():
    table = surveys.field_table([300.0, 0.5], [17.7, 24.0], z_min=[0.02, 0.2], z_max=[0.2, 1.2])
    found = surveys.fields(np.random.default_rng(0), table, None)
    assert phi_star(found, **COLUMNS, field_table=table) == pytest.approx(0.01, rel=0.08)
