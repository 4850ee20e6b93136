"""Cast rays at triangles. One reduction gives each ray's nearest hit: how far, which triangle, and where on it."""

import loopy as lp
import numpy as np

import argred

# Moeller and Trumbore's test of the ray t d, from the origin, against the triangle a + u e + v f.
# After the index j, uj and vj are payloads: the reduction carries them along with the winner.
knl = argred.make_kernel(
    "{[i,j]: 0<=i<n and 0<=j<m}",
    """
    for i
        for j
            <> px = d[i,1]*f[j,2] - d[i,2]*f[j,1]
            <> py = d[i,2]*f[j,0] - d[i,0]*f[j,2]
            <> pz = d[i,0]*f[j,1] - d[i,1]*f[j,0]
            <> qx = e[j,1]*a[j,2] - e[j,2]*a[j,1]
            <> qy = e[j,2]*a[j,0] - e[j,0]*a[j,2]
            <> qz = e[j,0]*a[j,1] - e[j,1]*a[j,0]
            <> det = e[j,0]*px + e[j,1]*py + e[j,2]*pz
            <> tj = (f[j,0]*qx + f[j,1]*qy + f[j,2]*qz) / det
            <> uj = -(a[j,0]*px + a[j,1]*py + a[j,2]*pz) / det
            <> vj = (d[i,0]*qx + d[i,1]*qy + d[i,2]*qz) / det
            <> inside = uj >= 0 and vj >= 0 and uj + vj <= 1
        end
        t[i], hit[i], u[i], v[i] = reduce(argmin, j, where(inside and tj > 0, tj), j, uj, vj)
    end
    """,
    options=lp.Options(return_dict=True),
)
n, m = 1000, 200
queue = argred.default_queue()
knl = lp.add_dtypes(knl, {"d,a,e,f": np.float32})
cast = argred.parallelize(knl, queue.device, sizes={"n": n, "m": m}).executor(queue.context)

rng = np.random.default_rng(0)
d, a = rng.standard_normal((n, 3), np.float32), rng.standard_normal((m, 3), np.float32)
e, f = 0.4 * rng.standard_normal((2, m, 3), np.float32)
found = cast(queue, d=d, a=a, e=e, f=f)[1]

# NumPy solves t d - u e - v f = a for every pair. A ray that misses gets inf, -1 and zeros.
matrices = np.stack(np.broadcast_arrays(d[:, None], -e, -f), axis=-1, dtype=np.float64)
t, u, v = np.moveaxis(np.linalg.solve(matrices, a[..., None])[..., 0], -1, 0)
t = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf)
nearest, hits = t.argmin(1), t.min(1) < np.inf
np.testing.assert_array_equal(found["hit"], np.where(hits, nearest, -1))
np.testing.assert_allclose(found["t"], t.min(1), rtol=1e-3)
for name, expected in [("u", u), ("v", v)]:
    np.testing.assert_allclose(found[name], np.where(hits, expected[range(n), nearest], 0), atol=1e-3)
print(f"{hits.sum()} of {n} rays hit a triangle, and t, u and v match NumPy's")
