"""Threads, and reductions over the workers of a cluster."""
