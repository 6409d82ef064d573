"""The search of `Auto*`: a portfolio of methods, cross-fitted and stacked within a time limit."""
