"""Posteriors, their diagnostics and their predictions."""
