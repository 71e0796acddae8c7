"""Fits of the stepwise model, and the choice of its number of bins."""
