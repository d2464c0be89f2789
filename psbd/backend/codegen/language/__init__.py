"""The translator of row kernels. One pass checks a function's types, and writes it both for the CPU and in CUDA C++."""
