"""A survey whose volume is ambiguous stops the run, and a sound one does not."""

import re

import numpy as np
import pandas as pd
import pytest
import surveys
from surveys import LAYERS, POINTINGS, TWO_DEPTHS

import phistar as ps

OPTIONS = {"z": "z", "mag": "mag", "mag_limit": 17.6, "z_range": (0.01, 0.2)}


def suggested(error):
    return tuple(map(float, re.search(r"--z-range (\S+) (\S+)\.$", str(error.value)).groups()))


def test_fields_without_a_row_are_noticed():
    table = surveys.fields(np.random.default_rng(0), POINTINGS, (0.01, 0.2), 0.5)
    with pytest.raises(ps.InputError, match=r"probably missing.*--field-table"):
        ps.read_catalog(table, **OPTIONS, field="field", field_area=0.0193)
    seen = table["field"].nunique()
    assert ps.read_catalog(table, **OPTIONS, field="field", field_area=0.0193, area=0.0193 * seen).area < 1.5
    listed = pd.concat([table, POINTINGS[~POINTINGS["field"].isin(table["field"])]])
    assert ps.read_catalog(listed, **OPTIONS, field="field", field_area=0.0193).area == pytest.approx(1.93)


@pytest.mark.parametrize(
    ("limit", "areas", "message"),
    [(np.nan, {"field_area": "area"}, "no galaxy and no limit"), (15.0, {"area": 30}, "its area is unknown")],
)
def test_an_empty_field_needs_its_limit_and_its_area(limit, areas, message):
    table = surveys.fields(np.random.default_rng(0), TWO_DEPTHS[:3], (0.15, 0.2))
    table = pd.concat([table, pd.DataFrame({"field": ["empty"], "area": 24.0, "mag_limit": limit})])
    with pytest.raises(ps.InputError, match=f"Field 'empty' has .*{message}"):
        ps.read_catalog(
            table, **OPTIONS | {"mag_limit": "mag_limit", "z_range": (0.15, 0.2)}, field="field", **areas
        )


@pytest.mark.parametrize(
    ("true", "given", "area"),
    [
        ((0.01, 0.1), (0.01, 0.11), 15),
        ((0.01, 0.1), (0.01, 0.5), 3),
        ((0.05, 0.2), (0, 0.2), 30),
        ((0.01, 0.1), (0.01, 0.103), 300),
    ],
)
def test_a_range_wider_than_the_catalogues_stops_only_densities(true, given, area):
    table = surveys.field(np.random.default_rng(0), area, 17.6, true)
    with pytest.raises(ps.InputError, match="cut to a narrower range") as error:
        ps.read_catalog(table, **OPTIONS | {"z_range": given}, area=area)
    assert suggested(error) == pytest.approx(true, rel=0.02)
    assert len(ps.read_catalog(table, **OPTIONS | {"z_range": suggested(error)}, area=area)) >= 0.99 * len(
        table
    )
    assert len(ps.read_catalog(table, **OPTIONS | {"z_range": given})) == len(table)


def test_one_field_that_is_cut_short_is_named():
    table = surveys.fields(np.random.default_rng(0), LAYERS, None)
    with pytest.raises(ps.InputError, match=r"of field 'F2' lie from .* own range in --field-table"):
        ps.read_catalog(table, z="z", mag="mag", field_table=LAYERS.assign(z_max=[0.3, 0.2, 0.2, 0.08]))


def clustered(random, area, z_range, sigma):
    """Sixty shells of independent log-normal density, thinned from a denser catalogue."""
    density = random.lognormal(-(sigma**2) / 2, sigma, 60)
    table = surveys.field(random, area * density.max(), 17.6, z_range)
    shell = ((table["z"] - z_range[0]) / np.ptp(z_range) * 60).astype(int).clip(0, 59)
    return table[random.random(len(table)) * density.max() < density[shell]]


@pytest.mark.parametrize("mocks", [10, pytest.param(400, marks=pytest.mark.validation)])
@pytest.mark.parametrize(
    ("area", "z_range", "fields"),
    [(1, (0.01, 0.1), 1), (30, (0, 1), 1), (10, (0.05, 0.1), 1), (5, (0.03, 0.12), 6)],
)
def test_voids_and_a_generous_range_are_no_cut(area, z_range, fields, mocks):
    stopped = 0
    for random in map(np.random.default_rng, range(mocks)):
        drawn = max(z_range[0], 0.002), min(z_range[1], 0.5)
        table = pd.concat([clustered(random, area, drawn, 1.0).assign(field=k) for k in range(fields)])
        try:
            ps.read_catalog(table, **OPTIONS | {"z_range": z_range}, field="field", field_area=area)
        except ps.InputError as error:
            stopped += "narrower range" in str(error)
    print("measured: sound clustered mocks stopped", area, fields, stopped, "of", mocks)
    assert stopped <= 0.01 * mocks


def test_the_gama_fields_need_their_own_range(real_data):
    options = {"z": "ZGAMA", "mag": "R_PETRO", "mag_limit": 19.8, "area": 12, "k_poly": (-0.2135, 1.1)}
    with pytest.raises(ps.InputError, match="cut to a narrower range") as error:
        ps.read_catalog(real_data / "gama_three_fields.fits", **options, z_range=(0.002, 0.5))
    assert suggested(error) == pytest.approx((0.039, 0.263), rel=0.02)
    assert (
        len(
            ps.read_catalog(
                real_data / "gama_three_fields.fits", **options, z_range=(0.039, 0.263), field="FIELD"
            )
        )
        == 9241
    )


def test_distances_need_a_hubble_constant_once_expansion_matters():
    table, options = surveys.by_distance(np.random.default_rng(0))
    options["mag"] = "mag"
    with pytest.raises(ps.InputError, match="Give the Hubble constant"):
        ps.read_catalog(table, **options | {"h0": None})
    by_distance = ps.fit(ps.Schechter(), ps.read_catalog(table, **options, k_poly=(0, 1)))
    by_redshift = ps.fit(ps.Schechter(), ps.read_catalog(table, **OPTIONS, area=60, k_poly=(0, 1)))
    assert by_distance.params == pytest.approx(by_redshift.params, rel=1e-4)
    assert "Euclidean" in ps.read_catalog(table, **options | {"h0": 0}).origin.conventions["cosmology"]
    nearby = ps.read_catalog(table, **options | {"h0": None, "distance_range": (31, 120)})
    assert any("about 6% lower" in note for note in nearby.origin.notes)
    with pytest.raises(ps.InputError, match="takes H0 as 100"):
        ps.read_catalog(table.rename(columns={"D": "D (Mpc/h)"}), **options | {"h0": 70})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mag_limit": [19.0, 18.1, 17.6, 16.5]}, "galaxies of field 'F1' run out 0.50 mag short"),
        ({"area": [4.0 * 3600, 30, 30, 100]}, "Field 'F0' has .* but by its area"),
    ],
)
def test_one_field_that_is_declared_wrongly_is_named(change, message):
    found = surveys.fields(np.random.default_rng(0), LAYERS, None)
    with pytest.raises(ps.InputError, match=message):
        ps.read_catalog(found, z="z", mag="mag", field_table=LAYERS.assign(**change))


def test_a_field_that_cannot_be_empty_by_chance_is_named():
    found = surveys.fields(np.random.default_rng(0), LAYERS, None).query("field != 'F1'")
    (note,) = ps.read_catalog(found, z="z", mag="mag", field_table=LAYERS).origin.notes
    assert note.startswith("Field 'F1' has none of the galaxies")


def test_rounded_magnitudes_are_noticed_with_a_field_table():
    found = surveys.field(np.random.default_rng(0), 1000, 17.8, (0.01, 0.2)).round({"mag": 1})
    table = surveys.field_table([1000.0], [17.6])
    with pytest.raises(ps.InputError, match=r"really ends at 17\.65"):
        ps.read_catalog(found.assign(field="F0"), z="z", mag="mag", z_range=(0.01, 0.2), field_table=table)


def test_sparse_sampling_of_faint_galaxies_is_no_cut_in_distance():
    draw = surveys.declared(surveys.field_table([0.8] * 10, 19.5), (0.01, 0.3))
    for seed in range(40):
        table, options = surveys.sparsely(draw, lambda mag: mag > 18.5)(np.random.default_rng(seed))
        assert len(ps.read_catalog(table, z="z", mag="mag", **options)) == len(table)
