"""From files, cosmology and cuts to a `Sample` or `Fields`."""
