"""Why a plain transpose is slow, and what a tile in local memory changes. No device is needed.

The command line takes these kernels too::

    argred explain examples/transpose.py:tiled -s n=1024 --source --plot tiled.png
"""

import loopy as lp
import numpy as np

import argred

GRID = {"bj": "g.0", "bi": "g.1", "x": "l.0", "y": "l.1"}


def transpose(text, *temporaries):
    knl = lp.make_kernel(
        "{[bi, bj, y, x]: 0 <= 32*bi < n and 0 <= 32*bj < n and 0 <= x, y < 32}",
        text,
        [lp.GlobalArg("a, out", np.float32, shape="n, n"), *temporaries, ...],
        assumptions="n mod 32 = 0",
        name="transpose",
        lang_version=(2018, 2),
    )
    return lp.tag_inames(knl, GRID)


def through_tile(columns):
    text = """
        tile[y, x] = a[32*bi + y, 32*bj + x]  {id=fetch}
        out[32*bj + y, 32*bi + x] = tile[x, y]  {id=put, dep=fetch}
    """
    return transpose(text, lp.TemporaryVariable("tile", np.float32, (32, columns), lp.AddressSpace.LOCAL))


plain = transpose("out[32*bj + x, 32*bi + y] = a[32*bi + y, 32*bj + x]  {id=move}")
tiled, padded = through_tile(32), through_tile(33)

if __name__ == "__main__":
    for name, knl in [("Plain", plain), ("Through a tile", tiled), ("Through a padded tile", padded)]:
        print(f"== {name}\n{argred.analyze(knl, {'n': 1024})}\n")
