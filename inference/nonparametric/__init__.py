"""The 1/Vmax and C-minus estimators, which assume no form."""
