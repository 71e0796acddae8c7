"""Random galaxies drawn from a luminosity function."""
