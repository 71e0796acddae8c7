"""Data as pytrees, likelihoods and mock draws. No files and no printing."""
