"""A classifier as a pipeline: scores and argmax on the device, post-processing on the host.

One kernel is cut in two, and each part gets its own schedule. With a folder as its argument, the script
saves every stage's outputs there.
"""

import sys

import loopy as lp
import numpy as np
import pyopencl as cl
from sklearn.datasets import load_digits

import argred

digits = load_digits()
images, truth = digits.data.astype(np.float32), digits.target
means = np.stack([images[::2][truth[::2] == digit].mean(axis=0) for digit in range(10)])
model = {"weights": means, "bias": -0.5 * (means**2).sum(axis=1)}

whole = argred.make_kernel(
    ["{[i]: 0 <= i < n}", "{[c, j]: 0 <= c, j < 10}", "{[k]: 0 <= k < 64}"],
    """
    for i
        <> scores[c] = bias[c] + sum(k, weights[c, k] * images[i, k])  {id=score}
        label[i] = argmax(j, scores[j], j)  {id=pick}
    end
    """,
)
whole = lp.add_dtypes(whole, {"images,weights,bias": np.float32})


def describe(values):
    """Sees the batch, the scores and the labels."""
    scores = np.sort(values["scores"], axis=1)
    return {"label": values["label"], "margin": scores[:, -1] - scores[:, -2]}


def batches():
    for first in range(0, len(images), 500):  # the last one is smaller
        yield {"images": images[first : first + 500], **model}


context = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(context)
score = lp.split_iname(argred.extract(whole, end="score"), "i", 64, outer_tag="g.0", inner_tag="l.0")
pick = argred.parallelize(argred.extract(whole, "pick"), queue.device, sizes={"n": 500})
stages = [score, pick, describe]
results = list(argred.pipeline(stages, batches(), queue=queue, dump=sys.argv[1] if sys.argv[1:] else None))
label, margin = (np.concatenate([result[name] for result in results]) for name in ("label", "margin"))

serial = whole.executor(context)
assert np.array_equal(label, np.concatenate([serial(queue, **batch)[1][0] for batch in batches()]))
sure = margin > np.median(margin)
print(f"{(label == truth).mean():.1%} are right, and {(label == truth)[sure].mean():.1%} of the half with wide margins")
print(f"all {len(label)} labels match the serial loop's")
