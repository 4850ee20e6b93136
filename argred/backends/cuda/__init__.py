"""The CUDA back end, for the arrays of PyTorch, CuPy and others. It imports NVIDIA's packages at its first use."""
