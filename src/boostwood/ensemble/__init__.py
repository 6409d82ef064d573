"""Ensembles that resample or reweight rows."""
