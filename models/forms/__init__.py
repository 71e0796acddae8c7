"""Luminosity functions: parametric forms, the spline and the steps."""
