"""Compiling Python kernels with Numba: decorators, structs, SIMD vectors and intrinsics."""
