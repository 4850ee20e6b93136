"""Farthest point sampling, all steps in one unit. Each picks the point that is farthest from all earlier picks."""

import loopy as lp
import numpy as np

import argred

knl = argred.make_kernel(
    ["{[h]: 0<=h<n}", "{[step]: 1<=step<k}", "{[i,j,c]: 0<=i,j<n and 0<=c<3}"],
    """
    picks[0] = 0  {id=start}
    gap[h] = inf  {id=clear}
    for step
        <> last = picks[step-1]                                   {id=recall, dep=start}
        gap[i] = fmin(gap[i], sum(c, (x[i,c] - x[last,c])**2))    {id=shrink, dep=recall:clear}
        picks[step] = argmax(j, gap[j], j)                        {dep=shrink}
    end
    """,
    [
        lp.GlobalArg("x", np.float32, shape="n,3"),
        lp.GlobalArg("gap", np.float32, shape="n", is_input=False),
        lp.GlobalArg("picks", np.int32, shape="k", is_input=False),
        ...,
    ],
    assumptions="n > 0 and k > 0",
    options=lp.Options(return_dict=True),
)
n, k = 20_000, 32
queue = argred.default_queue()
sample = argred.parallelize(knl, queue.device, sizes={"n": n, "k": k}).executor(queue.context)

# Whole coordinates make every distance exact, so that rounding cannot change a pick.
points = np.random.default_rng(0).integers(0, 1000, (n, 3)).astype(np.float32)
picks = sample(queue, x=points, k=k)[1]["picks"]

expected, gaps = [0], np.inf
while len(expected) < k:
    gaps = np.minimum(gaps, ((points - points[expected[-1]]) ** 2).sum(1))
    expected.append(gaps.argmax())
np.testing.assert_array_equal(picks, expected)
print(f"all {k} picks match NumPy's, starting with", picks[:5])
