"""Devices, and the building and launching of kernels on them."""
