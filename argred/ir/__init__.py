"""Tools for the IR of loopy: expressions, ranges, accesses, calls, and a builder of kernels."""
