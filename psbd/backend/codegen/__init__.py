"""The compiler: kernels as data, their source for the CPU and for CUDA, and the caches of machine code."""
