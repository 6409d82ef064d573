"""Training and prediction on a Dask cluster. This package is imported only for Dask input."""
