"""The kernels of the operations that pick several elements of a row: top-k, the scans and the segments.

Each starts from the kernel of a plain arg-reduction, which gives it the rows, the operand, the masks and the ordering.
Wherever a result has no candidate, its index is -1 and its value is that for "no candidate".
"""
