"""From a fitted shape to galaxies per unit volume."""
