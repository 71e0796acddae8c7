"""Timings of phistar beside plain baselines. Run `python -m benchmarks --help`."""
