"""The schedules of the operations that pick more than one element of a row.

Each starts from the kernel of a plain arg-reduction, which gives it the rows, the operand and the ordering.
"""
