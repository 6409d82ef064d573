"""The booster that runs on the CPU."""
