"""Saved results, and the folder of a report."""
