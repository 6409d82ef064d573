"""The grower of random forests and extra trees, which searches eight features at a time."""
