"""What holds for every reader of files: whatever it is given, the only error is a short ArgredError."""

import os
import random
import threading

import pytest
from support import ROOT

import argred
from argred.schedules.table import read_table
from argred.tuning.store import store_row
from argred.tuning.workloads import read_workloads

STORED = ROOT / "tests" / "stored"
TEXTS = {
    "table": (read_table, (STORED / "tuning-1.csv").read_bytes()),
    "shapes": (read_workloads, b'operation,dtype,shape,axis,note\nargmin,int8,4x5,0,"a\nb"\nnearest,float32,9x8x3,,\n'),
    "hardware": (argred.Hardware.load, (STORED / "hardware-1.yaml").read_bytes()),
}
READERS = {**TEXTS, "centres": (argred.Preshuffled.load, (STORED / "centres-1.npz").read_bytes())}
PIECES = [
    *(bytes([byte]) for byte in b"\"',;\t|\r\n\0\x1a\x81\xa0\xff 9-[{:?#"),
    *(b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf", b',"', b"&a ", b"*a", b"!!", b'"\\U', b"%YAML 1.", b"\n---\n"),
]


def mutations(data, seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            at, source = rng.randint(0, len(changed)), rng.randrange(len(data))
            piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(2), data[source:][:60], b""])
            piece *= rng.choice([1] * 20 + [5000 // max(len(piece), 1)])
            changed[at : at + rng.choice([0, 1, len(piece)])] = piece
        yield bytes(changed)


@pytest.mark.parametrize(("read", "data"), READERS.values(), ids=READERS)
def test_mutated_file_is_read_or_refused(tmp_path, pytestconfig, read, data):
    path, messages, count = tmp_path / "file", [], 600 * pytestconfig.getoption("--effort")
    for changed in mutations(data, pytestconfig.getoption("--draw"), count):
        path.write_bytes(changed)
        try:
            read(path)
        except argred.ArgredError as error:
            messages.append(str(error).replace(str(path), ""))
    assert 0 < len(messages) < count
    assert max(map(len, messages)) < 1200


def test_save_into_a_mutated_table_keeps_its_bytes_and_rows(tmp_path, pytestconfig):
    path, n_saved = tmp_path / "table.csv", 0
    keys = {"kind": "gpu", "device": 'a, "b"', "operation": "topk", "dtype": "bool", "shape": "any"}
    for changed in mutations(TEXTS["table"][1], pytestconfig.getoption("--draw"), 300):
        path.write_bytes(changed)
        try:
            rows, _ = read_table(path)
            store_row(path, keys)
        except argred.ArgredError:
            assert path.read_bytes() == changed
        else:
            n_saved += 1
            assert path.read_bytes().startswith(changed.rstrip(b"\x1a"))
            *kept, new = read_table(path)[0]
            assert (kept, new.device) == (rows, keys["device"])
    assert n_saved > 100


@pytest.mark.parametrize("name", READERS)
def test_what_is_no_file_is_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr("argred.files.text._SECONDS_FOR_A_WRITER", 0)
    os.mkfifo(tmp_path / "pipe")
    for path, message in [(tmp_path, "directory|folder"), (tmp_path / "pipe", "nothing writes|not a regular file")]:
        with pytest.raises(argred.ArgredError, match=message):
            READERS[name][0](path)
    (tmp_path / "endless").symlink_to("/dev/zero")
    with pytest.raises(argred.ArgredError, match=r"larger than the limit|not a regular file"):
        READERS[name][0](tmp_path / "endless")


@pytest.mark.parametrize(("read", "data"), TEXTS.values(), ids=TEXTS)
def test_text_may_come_through_a_pipe(tmp_path, monkeypatch, read, data):
    monkeypatch.setattr("argred.files.text._SECONDS_FOR_A_WRITER", 600)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").write_bytes(data)
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[data], daemon=True).start()
    assert read(tmp_path / "pipe") == read(tmp_path / "file")


def test_wrong_path_raises_the_released_types(tmp_path):
    with pytest.raises(FileNotFoundError):
        argred.Preshuffled.load(tmp_path / "missing")
    with pytest.raises(IsADirectoryError):
        argred.Preshuffled.load(tmp_path)
    with pytest.raises(ValueError, match="No such file"):
        argred.Hardware.load(tmp_path / "missing")
