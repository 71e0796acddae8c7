"""The summary of a sample for the stepwise likelihood, on any grid of bins."""
