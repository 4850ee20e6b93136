"""The file of preshuffled centres, damaged or made by another program."""

import io
import struct
import sys
import tracemalloc
import zipfile

import ml_dtypes
import numpy as np
import pytest
from support import ROOT, assert_same

import argred
from argred.operations.centers_file import read_blocks

STORED = ROOT / "tests" / "stored" / "centres-1.npz"
with np.load(STORED) as stored:
    MEMBERS = dict(stored)


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


def archive(method=zipfile.ZIP_STORED, listed=None, **changes):
    """*listed* is what the list of members claims about the blocks."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as members:
        for name, content in {**MEMBERS, **changes}.items():
            members.writestr(f"{name}.npy", content if isinstance(content, bytes) else npy(content))
        for name, value in (listed or {}).items():
            setattr(members.getinfo("blocks.npy"), name, value)
    return file.getvalue()


def huge(method=zipfile.ZIP_STORED, listed=None):
    return archive(method, listed, shape=[10**13, 3], blocks=header((10**13 // 16, 3, 16)))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "centres.npz"


BAD = {
    "long version": (lambda: archive(zipfile.ZIP_DEFLATED, version=np.ones(10**6, int)), "'version' is an array"),
    "version without bytes": (lambda: archive(version=header((10**7, 0))), "'version' is an array"),
    "long format": (lambda: archive(format="x" * 10**6), "'format' is an array"),
    "format of no characters": (lambda: archive(format=header((), "<U1") + b"\xff" * 4), "damaged"),
    "long shape": (lambda: archive(shape=np.ones(10**5, int)), "'shape' is an array"),
    "rows in the header": (huge, "claims the shape"),
    "rows in the list too": (lambda: huge(listed={"file_size": 12 * 10**13 + 128}), "the file has"),
    "rows to unpack": (lambda: huge(zipfile.ZIP_DEFLATED, {"file_size": 12 * 10**13 + 128}), "would unpack"),
    "bomb": (
        lambda: archive(zipfile.ZIP_DEFLATED, shape=[2**21, 9], blocks=np.zeros((2**17, 9, 16), np.float32)),
        "would unpack",
    ),
    "long header": (lambda: archive(blocks=b"\x93NUMPY\2\0" + struct.pack("<I", 2**32 - 1)), "like an array"),
    "nested header": (lambda: archive(blocks=b"\x93NUMPY\1\0" + struct.pack("<H", 999) + b"(" * 999), "like an array"),
    "bytes to spare": (lambda: archive(blocks=npy(MEMBERS["blocks"]) + bytes(9999)), "claims the shape"),
    "bzip2": (lambda: archive(zipfile.ZIP_BZIP2), "method 12"),
    "unknown method": (lambda: archive(listed={"compress_type": 77}), "method 77"),
    "encrypted": (lambda: archive(listed={"flag_bits": 1}), "encrypted"),
    "many members": (lambda: archive(**{f"{k:0999}": b"" for k in range(2000)}), "list of members"),
}


@pytest.mark.parametrize(("make", "message"), BAD.values(), ids=BAD)
def test_false_claim_gets_a_short_error_and_no_memory(path, make, message):
    path.write_bytes(make())
    tracemalloc.start()
    try:
        with pytest.raises(argred.ArgredError, match=message) as caught:
            argred.Preshuffled.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
    assert len(str(caught.value).replace(str(path), "")) < 300


@pytest.mark.parametrize("method", [None, zipfile.ZIP_DEFLATED], ids=["as saved", "deflated"])
def test_flipped_bit_is_refused_or_changes_nothing(path, method):
    data, n_refused = archive(method) if method else STORED.read_bytes(), 0
    for bit in range(0, 8 * len(data), 3):
        path.write_bytes((int.from_bytes(data, "little") ^ 1 << bit).to_bytes(len(data), "little"))
        try:
            blocks, shape = read_blocks(path)
        except argred.ArgredError:
            n_refused += 1
        else:
            assert_same(blocks, MEMBERS["blocks"])
            assert shape == (20, 3)
    assert n_refused > len(data)


def test_file_of_another_program_opens(path):
    """It is compressed, big-endian and in Fortran's order, has a further member, and zeros past the last centre."""
    blocks = np.asfortranarray(MEMBERS["blocks"], ">f4")
    blocks[-1, :, 20 % blocks.shape[2] :] = 0
    np.savez_compressed(path, **{**MEMBERS, "blocks": blocks, "remark": "mine"})
    assert_same(read_blocks(path)[0], MEMBERS["blocks"])


def test_bfloat16_comes_back_with_or_without_ml_dtypes(tmp_path, monkeypatch):
    c = np.random.default_rng(0).standard_normal((20, 3)).astype(ml_dtypes.bfloat16)
    argred.preshuffle(c).save(tmp_path / "c.npz")
    again = argred.Preshuffled.load(tmp_path / "c.npz").unshuffle()
    assert (again.dtype, again.tobytes()) == (c.dtype, c.tobytes())
    monkeypatch.delitem(sys.modules, "ml_dtypes")
    argred.Preshuffled.load(tmp_path / "c.npz").save(tmp_path / "again.npz")
    assert_same(argred.nearest(c[7], argred.Preshuffled.load(tmp_path / "again.npz")), np.intp(7))
