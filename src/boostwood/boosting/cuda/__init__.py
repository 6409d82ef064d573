"""Training and prediction on an NVIDIA GPU. Imported only for `device="cuda"`."""
