"""Top-k sampling: for each row of a table of logits, draw one of the k likeliest tokens, all on the device."""

import loopy as lp
import numpy as np
import pyopencl as cl
from pyopencl.array import to_device

import argred

ROWS, TOKENS, K, TEMPERATURE = 2000, 5000, 8, 0.8

# Adding Gumbel noise to the logits makes their argmax a draw from their softmax.
draw = argred.make_kernel(
    "{[i, j]: 0 <= i < n and 0 <= j < k}",
    "token[i] = likeliest[i, argmax(j, logits[i, j] / temperature - log(-log(uniform[i, j])), j)]",
    [lp.GlobalArg("likeliest", shape="n, k"), ...],
)

rng, context = np.random.default_rng(0), cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
row = rng.normal(size=TOKENS).astype(np.float32)
table = to_device(queue, np.tile(row, (ROWS, 1)))  # equal rows, so that the draws can be counted

logits, likeliest = argred.topk(table, K)
uniform = to_device(queue, rng.uniform(1e-9, 1, (ROWS, K)).astype(np.float32))
_, (tokens,) = draw.executor(context)(
    queue, logits=logits, likeliest=likeliest, uniform=uniform, temperature=np.float32(TEMPERATURE)
)

best = np.argsort(-row, kind="stable")[:K]
weights = np.exp(row[best] / TEMPERATURE)
shares = (tokens.get()[:, None] == best).mean(axis=0)
for token, share, weight in zip(best, shares, weights / weights.sum(), strict=True):
    print(f"token {token:4}: drawn {share:5.1%}, probability {weight:5.1%}")
assert (likeliest.get() == best).all()
assert abs(shares - weights / weights.sum()).max() < 0.03
print(f"the top {K} match a stable sort, and the draws their probabilities")
