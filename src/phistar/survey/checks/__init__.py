"""Checks that stop a run when a catalogue contradicts what the user declared about it."""
