"""Reduce a photograph to 64 colours by k-means, with a whole iteration as one loopy unit.

The photograph ships with scikit-learn: "china.jpg" by danielbuechele
(https://www.flickr.com/photos/danielbuechele/), under the licence CC BY 2.0.
"""

import sys
import time
from pathlib import Path

import loopy as lp
import numpy as np
from PIL import Image, ImageDraw
from pyopencl.array import to_device
from pyopencl.tools import ImmediateAllocator, MemoryPool
from sklearn.datasets import load_sample_image

import argred

COLOURS, ROUNDS = 64, 12
DOMAINS = [
    "{[i,j,c]: 0<=i<n and 0<=j<m and 0<=c<3}",
    "{[h,g]: 0<=h<m and 0<=g<3}",
    "{[p,f]: 0<=p<n and 0<=f<3}",
    "{[k,e]: 0<=k<m and 0<=e<3}",
]
ITERATION = """
distance[i], label[i] = argmin(j, sum(c, (pixel[i,c] - centre[j,c])**2), j)  {id=assign}
count[h] = 0  {id=clear_count}
total[h,g] = 0  {id=clear_total}
count[label[p]] = count[label[p]] + 1  {id=add_count, dep=assign:clear_count}
total[label[p],f] = total[label[p],f] + pixel[p,f]  {id=add_total, dep=assign:clear_total}
moved[k,e] = total[k,e] / count[k] if count[k] > 0 else centre[k,e]  {dep=add_count:add_total}
"""
ARGUMENTS = [
    lp.GlobalArg("pixel", np.float32, shape="n,3"),
    lp.GlobalArg("centre", np.float32, shape="m,3"),
    lp.GlobalArg("label", np.int32, shape="n", is_input=False),
    lp.GlobalArg("count", np.int32, shape="m", is_input=False),
    lp.GlobalArg("total", np.float32, shape="m,3", is_input=False),
    ...,
]
CREDIT = "Photograph: danielbuechele, CC BY 2.0"


def show(title, text):
    print(f"\n=== {title} ===\n{text}")


def milliseconds(call):
    call()
    times = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return 1e3 * sorted(times)[1]


def numpy_distances(pixels, centres):
    return sum((pixels[:, k, None] - centres[:, k]) ** 2 for k in range(3))


def numpy_centres(pixels, labels, centres):
    counts = np.bincount(labels, minlength=COLOURS)[:, None]
    totals = np.stack([np.bincount(labels, channel, COLOURS) for channel in pixels.T], axis=1)
    return np.where(counts, totals / np.maximum(counts, 1), centres)


def check(pixels, centres, labels, moved):
    distances = numpy_distances(pixels, centres)
    if not np.allclose(distances[np.arange(len(pixels)), labels], distances.min(1), rtol=1e-5, atol=0):
        raise SystemExit("Some pixels did not get their nearest colour.")
    if not np.allclose(moved, numpy_centres(pixels, labels, centres), rtol=1e-5, atol=0):
        raise SystemExit("Some colours are not the mean of their pixels.")
    differing = np.count_nonzero(labels != distances.argmin(1))
    return (
        f"All {len(pixels):,} labels match NumPy's ({differing} differ, by rounding in the distances), "
        f"and so do the {COLOURS} new colours."
    )


def main(picture):
    queue = argred.default_queue()
    if queue is None:
        raise SystemExit("No OpenCL device works. Run 'argred devices'.")
    photo = load_sample_image("china.jpg")
    pixels = photo.reshape(-1, 3).astype(np.float32)

    stock = lp.make_kernel(DOMAINS, ITERATION, ARGUMENTS, name="iterate", lang_version=(2018, 2))
    rewritten = argred.rewrite(stock)
    tuned = argred.parallelize(rewritten, queue.device, sizes={"n": len(pixels), "m": COLOURS})
    show("The kernel", "\n".join([*DOMAINS, ITERATION.rstrip()]))
    show(
        "Rewritten",
        "\n".join(f"{', '.join(map(str, i.assignees))} = {i.expression}" for i in rewritten["iterate"].instructions),
    )
    show("Its OpenCL, before parallelize", argred.generate_code(rewritten))

    on_device, pool = to_device(queue, pixels), MemoryPool(ImmediateAllocator(queue))

    def runner(t_unit):
        executor = lp.set_options(t_unit, return_dict=True).executor(queue.context)
        return lambda centres: executor(queue, pixel=on_device, centre=centres, allocator=pool)[1]

    # The centres stay on the device from round to round.
    iterate, iterate_with_stock = runner(tuned), runner(stock)
    centres = to_device(queue, pixels[np.random.default_rng(0).choice(len(pixels), COLOURS, replace=False)])
    for _ in range(ROUNDS):
        centres = iterate(centres)["moved"]

    last = iterate(centres)
    before, labels, palette = centres.get(), last["label"].get(), last["moved"].get()
    show("Check", check(pixels, before, labels, palette))

    times = {
        "argred": milliseconds(lambda: iterate(centres)["moved"].get()),
        "stock loopy": milliseconds(lambda: iterate_with_stock(centres)["moved"].get()),
        "NumPy": milliseconds(lambda: numpy_centres(pixels, numpy_distances(pixels, before).argmin(1), before)),
    }
    show(f"One iteration on {queue.device.name}", "\n".join(f"{name:12}{t:8.1f} ms" for name, t in times.items()))

    reduced = palette[labels].round().astype(np.uint8).reshape(photo.shape)
    image = Image.fromarray(np.pad(np.hstack([photo, reduced]), [(0, 20), (0, 0), (0, 0)]))
    for x, caption in [(0, f"Before. {CREDIT}"), (photo.shape[1], f"After: {COLOURS} colours")]:
        ImageDraw.Draw(image).text((x + 6, photo.shape[0] + 4), caption)
    picture.parent.mkdir(parents=True, exist_ok=True)
    image.save(picture)
    print(f"\nWrote {picture}. {CREDIT}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "palette.png"))
