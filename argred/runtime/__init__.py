"""Plan a call, build its kernels, and run them on device arrays or on chunks of host data."""
