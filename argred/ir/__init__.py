"""Tools for the IR of loopy: expressions, domains, accesses, a builder of kernels, and reduction sites."""
