"""The operations on one device: check the arguments, pick a kernel, launch it."""
