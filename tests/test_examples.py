"""Each example checks its own results. These tests run them, and read what they print."""

import numpy as np
import pytest
from PIL import Image
from support import output_of


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("digits", "of 898 digits are right"),
        ("lu", "pivots [0 1 2]"),
        ("viterbi", "uniform back-pointers [0]"),
        ("transpose", "stride of 4,096 bytes"),
        ("orderings", "all three match"),
        ("sampling", "match a stable sort"),
        ("decoding", "both decoders match PyTorch's own functions"),
        ("classifier", "match the serial loop"),
        ("max_pool", "all 64 indices match NumPy's"),
        ("farthest_points", "all 32 picks match NumPy's"),
        ("ray_casting", "t, u and v match NumPy's"),
    ],
)
@pytest.mark.only_where(holds=lambda name, **_: name not in ("digits", "orderings", "lu", "viterbi"))
def test_example(name, line):
    assert line in output_of(f"examples/{name}.py")


def test_demo(tmp_path):
    output = output_of("examples/palette.py", tmp_path / "palette.png")
    for text in ["argred_argmin(", "__kernel", "labels match NumPy's", "new colours", "stock loopy", "danielbuechele"]:
        assert text in output
    before, after = np.hsplit(np.asarray(Image.open(tmp_path / "palette.png"))[:-20].astype(int), 2)
    assert len(np.unique(after.reshape(-1, 3), axis=0)) <= 64
    assert abs(before - after).mean() < 8
