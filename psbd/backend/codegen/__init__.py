"""The compiler: kernels as data, their source for Numba and for CUDA, and the caches of machine code."""
