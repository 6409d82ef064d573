"""Finding, removing and restoring the categories that a fitted estimator does not use."""
