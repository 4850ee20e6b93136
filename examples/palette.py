"""Reduce a photograph to 64 colours by k-means, with the assignment step as a loopy kernel.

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
from sklearn.datasets import load_sample_image

import argred

COLOURS, ROUNDS = 64, 12
DOMAIN = "{[i,j,k]: 0<=i<n and 0<=j<m and 0<=k<3}"
ASSIGN = "distance[i], label[i] = argmin(j, sum(k, (pixel[i,k] - centre[j,k])**2), j)"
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


def main(picture):
    queue = argred.default_queue()
    if queue is None:
        raise SystemExit("No OpenCL device works. Run 'argred devices'.")
    photo = load_sample_image("china.jpg")
    pixels = photo.reshape(-1, 3).astype(np.float32)

    stock = lp.add_dtypes(
        lp.make_kernel(DOMAIN, ASSIGN, name="assign", lang_version=(2018, 2)), {"pixel,centre": np.float32}
    )
    rewritten = argred.rewrite(stock)
    tuned = argred.parallelize(rewritten, queue.device, sizes={"n": len(pixels), "m": COLOURS})
    show("The kernel", f"{DOMAIN}\n{ASSIGN}")
    show(
        "Rewritten",
        "\n".join(f"{', '.join(map(str, i.assignees))} = {i.expression}" for i in rewritten["assign"].instructions),
    )
    show("Its OpenCL, before parallelize", argred.generate_code(rewritten))

    on_device = to_device(queue, pixels)

    def assigner(t_unit):
        executor = lp.set_options(t_unit, return_dict=True).executor(queue.context)
        return lambda centres: executor(queue, pixel=on_device, centre=to_device(queue, centres))[1]["label"].get()

    assign, assign_with_stock = assigner(tuned), assigner(stock)
    centres = pixels[np.random.default_rng(0).choice(len(pixels), COLOURS, replace=False)]
    for _ in range(ROUNDS):
        labels = assign(centres)
        counts = np.bincount(labels, minlength=COLOURS)[:, None]
        totals = np.stack([np.bincount(labels, channel, COLOURS) for channel in pixels.T], axis=1)
        centres = np.where(counts, totals / np.maximum(counts, 1), centres).astype(np.float32)

    labels, distances = assign(centres), numpy_distances(pixels, centres)
    if not np.allclose(distances[np.arange(len(pixels)), labels], distances.min(1), rtol=1e-5, atol=0):
        raise SystemExit("Some pixels did not get their nearest colour.")
    differing = np.count_nonzero(labels != distances.argmin(1))
    show("Check", f"All {len(pixels):,} labels match NumPy's ({differing} differ, by rounding in the distances).")

    times = {
        "argred": milliseconds(lambda: assign(centres)),
        "stock loopy": milliseconds(lambda: assign_with_stock(centres)),
        "NumPy": milliseconds(lambda: numpy_distances(pixels, centres).argmin(1)),
    }
    show(f"One assignment step on {queue.device.name}", "\n".join(f"{name:12}{t:8.1f} ms" for name, t in times.items()))

    reduced = centres[labels].round().astype(np.uint8).reshape(photo.shape)
    image = Image.fromarray(np.pad(np.hstack([photo, reduced]), [(0, 20), (0, 0), (0, 0)]))
    for x, caption in [(0, f"Before. {CREDIT}"), (photo.shape[1], f"After: {COLOURS} colours")]:
        ImageDraw.Draw(image).text((x + 6, photo.shape[0] + 4), caption)
    picture.parent.mkdir(parents=True, exist_ok=True)
    image.save(picture)
    print(f"\nWrote {picture}. {CREDIT}.")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "palette.png"))
