"""Tools for the IR of loopy: expressions, domains, accesses, calls, and a builder of kernels."""
