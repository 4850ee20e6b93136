"""LU decomposition with partial pivoting. Among equally large entries the first is the pivot, as in LAPACK."""

import loopy as lp
import numpy as np
import pyopencl as cl

import argred

knl = argred.make_kernel(
    ["{[k]: 0<=k<n}", "{[p]: k<=p<n}", "{[s]: 0<=s<n}", "{[i,j]: k<i<n and k<j<n}"],
    """
    for k
        <> row = argmax(p, abs(a[p,k]), p)  {id=find, dep=*}
        pivot[k] = row                      {dep=find}
        for s
            <> held = a[k,s]                {id=hold, dep=find}
            a[k,s] = a[row,s]               {id=move, dep=hold}
            a[row,s] = held                 {id=swap, dep=move}
        end
        for i
            a[i,k] = a[i,k] / a[k,k]        {id=scale, dep=swap}
            for j
                a[i,j] = a[i,j] - a[i,k]*a[k,j]  {dep=scale}
            end
        end
    end
    """,
    [lp.GlobalArg("a", np.float64, shape="n,n"), ...],
)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
decompose = knl.executor(context)

for matrix in [np.array([[1.0, 0, 1], [-1, 1, 1], [-1, -1, 1]]), np.random.default_rng(0).random((8, 8))]:
    _, (factors, pivots) = decompose(queue, a=matrix.copy())
    for k, row in enumerate(pivots):
        matrix[[k, row]] = matrix[[row, k]]
    lower = np.tril(factors, -1) + np.eye(len(matrix))
    np.testing.assert_allclose(lower @ np.triu(factors), matrix, atol=1e-12)
    assert abs(lower).max() <= 1
    print("pivots", pivots)
