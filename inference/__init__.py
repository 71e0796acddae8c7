"""Maximum likelihood, errors, model comparison and posteriors."""
