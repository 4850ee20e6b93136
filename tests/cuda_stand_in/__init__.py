"""Runs the CUDA back end without a GPU.

NVRTC and NVIDIA's bindings are the real ones. Under them lies a ``libcuda`` that hands each call to ``driver.py``,
which builds the kernels' source with g++ and runs each thread as a fibre. ``libraries.py`` poses as PyTorch and CuPy.
"""
