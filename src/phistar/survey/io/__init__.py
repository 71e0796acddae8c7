"""Readers that present every supported file as named columns, a chunk of rows at a time."""
