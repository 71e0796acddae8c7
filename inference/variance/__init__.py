"""Fits of cosmic variance to the values or counts of several fields."""
