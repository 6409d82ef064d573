"""Growing one tree on the CPU, from a binned matrix and quantized gradients."""
