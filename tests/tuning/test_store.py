"""A save adds or replaces its own row, and leaves every other byte."""

import pytest

import argred
from argred.schedules.table import read_table
from argred.tuning.store import store_row

KEYS = {"kind": "cpu", "device": "box", "operation": "argmin", "dtype": "int8", "shape": "strided"}
HEADER = "Version, Kind ,device,operation,dtype,shape,unroll,note\n"
OWN = "1,cpu,box,argmin,int8,strided,{},{}\n"
OTHERS = (
    "1,GPU,  Büro\xa0™ ,any,any,any,02,'tis   \u201cfine\u201d  \n"
    "\n,,,\n"
    '"1","cpu","a","any","any","any","3","two\n  lines, ""quoted"""\n'
    '1,cpu,b,any,any,any,4,"left open\n'
    "2,of a later release,-5%\n"
    "1,cpu,c,any,any,any,5,=SUM(A1)\n"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("delimiter", ",;\t|", ids=repr)
@pytest.mark.parametrize(
    ("encoding", "start", "end"),
    [
        ("utf-8", "", ""),
        ("utf-8", "\ufeff", "\x1a"),
        ("utf-16-le", "\ufeff", ""),
        ("utf-16-be", "\ufeff", ""),
        ("utf-32-le", "\ufeff", ""),
        ("cp1252", "", "\x1a"),
    ],
)
def test_save_changes_only_its_own_row(path, encoding, start, end, delimiter, ending):
    def saved(text):
        return (start + f"sep=,\n A  title\n{text}".replace(",", delimiter).replace("\n", ending) + end).encode(
            encoding
        )

    note = '"mein  größtes,\n""Glück"" "'
    path.write_bytes(saved(HEADER + OWN.format(1, note) + OTHERS))
    store_row(path, {**KEYS, "unroll": 7})
    assert path.read_bytes() == saved(HEADER + OTHERS + OWN.format(7, note))
    store_row(path, {**KEYS, "device": f"é{delimiter}®", "lanes": 8})
    added = '1,cpu,"é,®",argmin,int8,strided,,,8\n'
    assert path.read_bytes() == saved(HEADER.replace("\n", ",lanes\n") + OTHERS + OWN.format(7, note) + added)
    rows, problems = read_table(path)
    assert [row.values[0][1] for row in rows] == [2, 3, 4, 5, 7, 8]
    assert len(problems) == 2


@pytest.mark.parametrize("note", [b"\x81\x8d\x85\x90", "速い、、".encode("shift_jis"), "é".encode() + b"\xe9", b"a\0b"])
def test_bytes_of_no_known_encoding_stay(path, note):
    before = f"{HEADER}1,any,any,any,any,any,2,".encode() + note
    path.write_bytes(before)
    store_row(path, {**KEYS, "unroll": 7})
    assert path.read_bytes() == before + b"\n" + OWN.format(7, "").encode()


def test_new_column_takes_no_stray_cell_and_spoils_no_second_header(path):
    rest = f"1,cpu,a,any,any,any,2,,4,\n{HEADER}1,cpu,b,any,any,any,3\r\n"
    path.write_bytes((HEADER + rest).encode())
    rows, problems = read_table(path)
    store_row(path, {**KEYS, "lanes": 8})
    assert path.read_bytes().decode() == f"{HEADER[:-1]},,lanes\n{rest}1,cpu,box,argmin,int8,strided,,,,8\n"
    assert (read_table(path)[0][:-1], read_table(path)[1]) == (rows, problems)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (OWN.format(1, "a") + OWN.format(2, "b"), OWN.format(1, "a") + OWN.format(7, "b")),
        (OWN.format(1, '"open'), OWN.format(1, '"open') + OWN.format(7, "")),
        (OWN.format(1, "'tis"), OWN.format(7, "'tis")),
        (OWN.format(1, "=1+1"), OWN.format(7, "'=1+1")),
    ],
)
def test_no_note_with_the_same_keys_is_lost(path, before, after):
    path.write_text(HEADER + before)
    store_row(path, {**KEYS, "unroll": 7})
    assert path.read_text() == HEADER + after


@pytest.mark.parametrize("device", ["'box", "-box", 'a "b", c', "速"])
def test_second_save_finds_the_first(path, device):
    for unroll in (2, 3):
        store_row(path, {**KEYS, "device": device, "unroll": unroll})
    assert [(row.device, row.values) for row in read_table(path)[0]] == [(device, (("unroll", 3),))]


@pytest.mark.parametrize(
    ("rest", "device", "message"),
    [
        (b"1,any,any,any,any,any,2,\xe9\n", "速", "cp1252, which cannot hold the new row's '速'"),
        (b"\n" * 99_999, "box", "limit of 100,000 lines"),
        ((b" " * 1023 + b"\n") * 4095 + b" " * 950, "box", "limit of 4,194,304 bytes"),
        (b'"a remark\n', "a,b", "would be misread"),
    ],
    ids=["encoding", "lines", "bytes", "quote"],
)
def test_row_that_could_not_be_read_back_is_refused(path, rest, device, message):
    path.write_bytes(HEADER.encode() + rest)
    with pytest.raises(argred.ArgredError, match=message):
        store_row(path, {**KEYS, "device": device})
    assert path.read_bytes() == HEADER.encode() + rest
