"""What was observed: the galaxies, the survey that found them, and measurements in fields."""
