"""Gradient boosting: the training loop, its callbacks, and a booster for each device."""
