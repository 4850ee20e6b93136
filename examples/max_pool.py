"""2 x 2 max-pooling after a ReLU, with the index of each maximum, as a backward pass needs it."""

import numpy as np
import pyopencl as cl

import argred

knl = argred.make_kernel(
    "{[y,x,dy,dx]: 0<=y,x<8 and 0<=dy,dx<2}",
    """
    relu(v) := 0 if v < 0 else v
    pooled[y,x], source[y,x] = reduce(argmax, (dy,dx), relu(image[2*y+dy, 2*x+dx]), 2*dy + dx)
    """,
)
context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
image = np.random.default_rng(0).standard_normal((16, 16), np.float32) - 0.5
_, (pooled, source) = argred.parallelize(knl, queue.device).executor(context)(queue, image=image)

windows = np.maximum(image, 0).reshape(8, 2, 8, 2).transpose(0, 2, 1, 3).reshape(8, 8, 4)
np.testing.assert_array_equal(pooled, windows.max(-1))
np.testing.assert_array_equal(source, windows.argmax(-1))
print(f"all 64 indices match NumPy's, with {np.count_nonzero(pooled == 0)} windows of ties")
