"""Fitted models: their trees as flat arrays, and prediction."""
