"""Profile likelihoods, resampling, and probabilities from mocks."""
