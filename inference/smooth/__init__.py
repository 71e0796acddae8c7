"""Fits of the parametric forms, the spline and the joint model."""
