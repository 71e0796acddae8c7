"""Surveys of a known density, drawn with NumPy and astropy alone. Each case gives a catalogue and its options."""

from functools import cache

import numpy as np
import pandas as pd
from astropy.cosmology import FlatLambdaCDM
from scipy import integrate

COSMOLOGY = FlatLambdaCDM(100, 0.3)
TRUTH = {"alpha": -1.2, "m_star": -20.5, "phi_star": 0.01}
EARLY = {"alpha": -2.0, "m_star": -22.2, "phi_star": 5e-4}  # at z = 7, with the K-correction in M*


def phi(mag, alpha, m_star, phi_star):
    x = 10 ** (0.4 * (m_star - mag))
    return 0.4 * np.log(10) * phi_star * x ** (1 + alpha) * np.exp(-x)


def true_densities(truth, bright, faint):
    return {
        "phi_star": truth["phi_star"],
        "number": integrate.quad(lambda m: phi(m, **truth), bright, faint)[0],
        "luminosity": integrate.quad(lambda m: phi(m, **truth) * 10 ** (-0.4 * m), bright, faint)[0],
    }


def number_with_redshift(params, z, bright=-99, faint=17.6, cut=(-28, 0)):
    """dN/dz per square degree."""
    modulus = COSMOLOGY.distmod(z).value
    ends = np.clip([bright - modulus, faint - modulus], *cut).T
    seen = [integrate.quad(lambda m: phi(m, **params), *pair)[0] for pair in ends]
    return seen * COSMOLOGY.differential_comoving_volume(z).value * (np.pi / 180) ** 2


@cache
def _tables(z_range, *truth):
    z, mag = np.linspace(*z_range, 2001), np.linspace(-27, -8, 19001)
    volume = COSMOLOGY.comoving_volume(z).value / (360**2 / np.pi)
    brighter = integrate.cumulative_trapezoid(phi(mag, *truth), mag, initial=0)
    return z, COSMOLOGY.distmod(z).value, volume, mag, brighter


def field(random, area, limit, z_range, truth=TRUTH):
    """A Poisson catalogue of z and of mag without any K-correction, complete to `limit`."""
    z, modulus, volume, mag, brighter = _tables(z_range, *truth.values())
    nearer = area * integrate.cumulative_trapezoid(
        np.interp(limit - modulus, mag, brighter), volume, initial=0
    )
    redshift = np.interp(random.uniform(0, nearer[-1], random.poisson(nearer[-1])), nearer, z)
    offset = np.interp(redshift, z, modulus)
    absolute = np.interp(random.random(len(offset)) * np.interp(limit - offset, mag, brighter), brighter, mag)
    return pd.DataFrame({"z": redshift, "mag": absolute + offset})


def fields(random, table, z_range, sigma_v=0.0, truth=TRUTH):
    """The galaxies of every row of a field table, with its columns."""
    density = random.lognormal(-(sigma_v**2) / 2, sigma_v, len(table))
    ranges = zip(table["z_min"], table["z_max"], strict=True) if "z_min" in table else [z_range] * len(table)
    parts = [
        field(random, area, limit, ends, truth)
        for area, limit, ends in zip(table["area"] * density, table["mag_limit"], ranges, strict=True)
    ]
    rows = table.iloc[np.repeat(np.arange(len(table)), [len(part) for part in parts])].reset_index(drop=True)
    return pd.concat([pd.concat(parts, ignore_index=True), rows], axis=1)


def field_table(areas, limits, **columns):
    return pd.DataFrame(
        {"field": [f"F{k}" for k in range(len(areas))], "area": areas, "mag_limit": limits, **columns}
    )


def with_k(slopes, z_range, area, limit=22.5, scatter=0.0, bright_limit=None):
    def draw(random):
        table = field(random, area, limit + 5 * scatter, z_range)
        table["K"] = random.choice(slopes, len(table)) * table["z"] + random.normal(0, scatter, len(table))
        table["mag"] += table["K"]
        return table, {
            "z_range": z_range,
            "mag_limit": limit,
            "k_correction": "K",
            "area": area,
            "bright_limit": bright_limit,
        }

    return draw


def k_in_the_limits(random):
    """The same selection as a K column, but given as corrected magnitudes and a column of limits."""
    table, options = with_k([2.2, 0.8], (0.2, 0.6), 1.0)(random)
    table = table.assign(mag=table["mag"] - table["K"], limit=22.5 - table["K"])
    return table, options | {"k_correction": None, "mag_limit": "limit"}


def declared(table, z_range, sigma_v=0.0, truth=TRUTH):
    def draw(random):
        return fields(random, table, z_range, sigma_v, truth)[["z", "mag", "field"]], {
            "z_range": z_range,
            "field_table": table,
        }

    return draw


def by_placeholders(table, z_range):
    """Columns give each field's area and limit, and a row without a galaxy declares each empty field."""

    def draw(random):
        found = fields(random, table, z_range)
        found = pd.concat([found, table[~table["field"].isin(found["field"])]], ignore_index=True)
        return found, {"z_range": z_range, "field": "field", "field_area": "area", "mag_limit": "mag_limit"}

    return draw


def sparsely(draw, sampled, share=0.1):
    """Keep only a share of the galaxies whose magnitudes are `sampled`, and weight those."""

    def thinned(random):
        table, options = draw(random)
        table["weight"] = np.where(sampled(table["mag"]), 1 / share, 1.0)
        return table[random.random(len(table)) * table["weight"] < 1], options | {"weight": "weight"}

    return thinned


def plain(area, limit=17.6, z_range=(0.01, 0.2)):
    return lambda random: (
        field(random, area, limit, z_range),
        {"z_range": z_range, "mag_limit": limit, "area": area},
    )


def by_distance(random):
    table, options = plain(60)(random)
    table["D"] = np.interp(table["z"], np.linspace(0.01, 0.2, 400), distance := _luminosity_distances())
    return table, options | {
        "z": None,
        "z_range": None,
        "distance": "D",
        "distance_range": distance[[0, -1]],
        "h0": 100,
    }


@cache
def _luminosity_distances():
    return COSMOLOGY.luminosity_distance(np.linspace(0.01, 0.2, 400)).value


def one_wild_limit(random):
    table, options = plain(60)(random)
    return table.assign(limit=np.where(table.index == 7, 40, 17.6)), options | {"mag_limit": "limit"}


def uneven_depth(random):
    """Depth varies smoothly over the sky, with a shallow patch, and only the total area is known."""
    table, options = plain(60, 18.4)(random)
    table["limit"] = random.normal(17.6, 0.15, len(table)) - 1.0 * (random.random(len(table)) < 0.1)
    return table[table["mag"] <= table["limit"]], options | {"mag_limit": "limit"}


def uneven_pointings(random, count):
    """Fields of a few galaxies each, in which the depth varies from place to place."""
    table, options = plain(0.16 * count)(random)
    table["limit"] = 17.6 - random.exponential(0.3, len(table))
    declared = field_table([0.16] * count, 17.6)
    table["field"] = random.choice(declared["field"], len(table))
    return table[table["mag"] <= table["limit"]], options | {"mag_limit": "limit", "field_table": declared}


TWO_DEPTHS = field_table([2.0] * 12, [19.5] * 6 + [16.7] * 6)
DEEP_AND_EMPTY = field_table([10.0, 90.0], [19.5, 15.0])
POINTINGS = field_table([0.0193] * 100, 17.6)
CAKE = field_table([4.7 / 3600, 120 / 3600, 0.5], [29.5, 27.3, 25.6])
LAYERS = field_table(
    [4.0, 30, 30, 100], [19.0, 17.6, 17.6, 16.5], z_min=[0.05, 0.01, 0.01, 0.01], z_max=[0.3, 0.2, 0.1, 0.08]
)

# By name: how to draw it, the truth, and the magnitudes over which the densities are checked.
CASES = {
    "K of two colours, to z = 1": (with_k([2.8, 0.5], (0.2, 1.0), 1.0), TRUTH, (-23, -18)),
    "K of two colours, from z = 0.5": (with_k([2.2, 0.8], (0.5, 1.2), 3.0), TRUTH, (-23, -20.5)),
    "K with scatter and a bright limit": (with_k([1.5], (0.02, 0.3), 10, 19.0, 0.1, 16.5), TRUTH, (-23, -18)),
    "K inside a column of limits": (k_in_the_limits, TRUTH, (-23, -18)),
    "empty shallow fields, by a table": (declared(TWO_DEPTHS, (0.15, 0.2)), TRUTH, (-23, -19.5)),
    "empty shallow fields, by their rows": (by_placeholders(TWO_DEPTHS, (0.15, 0.2)), TRUTH, (-23, -19.5)),
    "one deep field and an empty wide one": (declared(DEEP_AND_EMPTY, (0.15, 0.2)), TRUTH, (-23, -19.5)),
    "100 pointings of one galaxy": (declared(POINTINGS, (0.01, 0.2), 0.5), TRUTH, (-23, -19)),
    "three depths at z = 7": (declared(CAKE, (6.5, 7.5), truth=EARLY), EARLY, (-24, -21)),
    "fields with their own ranges": (declared(LAYERS, None), TRUTH, (-23, -17)),
    "a tenth of the faint galaxies": (sparsely(plain(150), lambda mag: mag > 17), TRUTH, (-23, -17)),
    "a tenth of the bright galaxies": (sparsely(plain(150), lambda mag: mag < 17), TRUTH, (-23, -17)),
    "weights in fields": (sparsely(declared(LAYERS, None), lambda mag: mag > 17, 0.25), TRUTH, (-23, -17)),
    "luminosity distances": (by_distance, TRUTH, (-23, -17)),
    "one limit of 40 mag": (one_wild_limit, TRUTH, (-23, -17)),
    "uneven depth": (uneven_depth, TRUTH, (-23, -17)),
}
