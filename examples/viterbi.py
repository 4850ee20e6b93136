"""Viterbi decoding of a batch of sequences. parallelize spreads the batch, and leaves time in sequence."""

from itertools import product

import loopy as lp
import numpy as np
import pyopencl as cl

import argred

knl = argred.make_kernel(
    ["{[b]: 0<=b<batch}", "{[t,u]: 1<=t,u<steps}", "{[first,s,before,last]: 0<=first,s,before,last<states}"],
    """
    for b
        score[b,0,first] = emit[b,0,first]  {id=start}
        for t, s
            <> best, back[b,t-1,s] = argmax(before, score[b,t-1,before] + move[before,s], before)  {id=pick, dep=start}
            score[b,t,s] = best + emit[b,t,s]  {id=extend, dep=pick}
        end
        path[b,steps-1] = argmax(last, score[b,steps-1,last], last)  {id=finish, dep=extend}
        for u
            path[b,steps-1-u] = back[b, steps-1-u, path[b,steps-u]]  {dep=finish}
        end
    end
    """,
    [
        lp.GlobalArg("emit", np.float64, shape="batch,steps,states"),
        lp.GlobalArg("move", np.float64, shape="states,states"),
        lp.GlobalArg("score", np.float64, shape="batch,steps,states", is_input=False),
        lp.GlobalArg("back", np.int32, shape="batch,steps-1,states", is_input=False),
        lp.GlobalArg("path", np.int32, shape="batch,steps", is_input=False),
        ...,
    ],
    assumptions="steps > 1 and states > 0",
    options=lp.Options(return_dict=True),
)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
decode = argred.parallelize(lp.prioritize_loops(knl, "t,s"), queue.device).executor(context)

rng = np.random.default_rng(0)
emit, move = np.log(rng.random((20, 5, 3))), np.log(rng.random((3, 3)))
paths = decode(queue, emit=emit, move=move)[1]["path"]
for sequence, path in zip(emit, paths, strict=True):
    likeliest = max(product(range(3), repeat=5), key=lambda p: sequence[range(5), p].sum() + move[p[:-1], p[1:]].sum())
    assert tuple(path) == likeliest
print("first path", paths[0])

# With uniform scores every state ties, and the first wins.
print("uniform back-pointers", np.unique(decode(queue, emit=0 * emit, move=0 * move)[1]["back"]))
