"""Flux-limited catalogues of a known luminosity function, drawn with NumPy and astropy alone."""

import numpy as np
import pandas as pd
from astropy.cosmology import FlatLambdaCDM

COSMOLOGY = FlatLambdaCDM(100, 0.3)
OPTIONS = {"z": "z", "mag": "r", "mag_limit": 17.6, "z_range": (0.02, 0.22)}
SDSS = OPTIONS | {"bright_limit": "14.5", "k_poly": "-0.2135,1.1"}


def schechter(mag, alpha=-1.2):
    x = 10 ** (0.4 * (-20.5 - mag))
    return x ** (1 + alpha) * np.exp(-x)


def draw(n, seed=0, shape=schechter, z_range=(0.02, 0.22), limit=17.6):
    """A flux-limited catalogue, drawn on a grid with no help from the package."""
    random = np.random.default_rng(seed)
    z = np.geomspace(max(z_range[0], 1e-4), z_range[1], 600)
    modulus = COSMOLOGY.distmod(z).value
    mag = np.linspace(-34, 0, 6801)
    brighter = np.cumsum(shape(mag))
    seen = np.interp(limit - modulus, mag, brighter)
    volume = COSMOLOGY.comoving_volume(z).value
    nearer = np.concatenate([[0], np.cumsum(np.diff(volume) * (seen[1:] + seen[:-1]))])
    redshift = np.interp(random.random(n) * nearer[-1], nearer, z)
    offset = COSMOLOGY.distmod(redshift).value
    absolute = np.interp(random.random(n) * np.interp(limit - offset, mag, brighter), brighter, mag)
    return pd.DataFrame({"z": redshift, "r": np.minimum(absolute + offset, limit)})
