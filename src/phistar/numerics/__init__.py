"""Numerical tools that know nothing of galaxies: quadrature, interpolation, minimising and devices."""
