"""Derived features, which a model computes from its input columns."""
