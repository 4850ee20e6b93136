"""Tables and shapes files: their encodings, stray quotes, and the limits."""

import numpy as np
import pytest
from support import CPU

import argred
from argred.schedules.table import Machine, Row, read_table
from argred.tuning.workloads import Workload, read_workloads

HEADER = "version,kind,device,operation,dtype,shape,unroll,note\n"
SHAPES = "operation,dtype,shape,axis,note\n"
SAVED_AS = {
    "utf-8": lambda text: text.encode(),
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-8 with Ctrl-Z": lambda text: text.encode() + b"\x1a",
    "utf-16-le": lambda text: ("\ufeff" + text).encode("utf-16-le"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
    "cp1252 with Ctrl-Z": lambda text: text.encode("cp1252") + b"\x1a",
}
# By their statistics, these would pass for other encodings, or for no text.
NOTES = [
    "",
    "é",
    "Größe ÄÖÜ ßßß",
    "±§¶©®°µ" * 40,
    "ÀÁÂÃÄÅ" * 500,
    "coding: latin_1",
    "\u2026",
    "€ \u201cx\u201d \u2026",
]


def table(*notes):
    return HEADER + "".join(f"1,cpu,box{k},argmin,int8,strided,{k + 1},{note}\n" for k, note in enumerate(notes))


def rows(count):
    return [Row("cpu", f"box{k}", "argmin", "int8", "strided", (("unroll", k + 1),)) for k in range(count)]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "t.csv"

    return save


@pytest.mark.parametrize("encode", SAVED_AS.values(), ids=SAVED_AS)
def test_values_do_not_depend_on_the_encoding_or_the_notes(saved, encode):
    for note in NOTES:
        for device, name in [("Intel® Core™", "intel® core™"), ("Büro\xa0PC", "büro pc"), ("Œuvre", "œuvre")]:
            text = f"{note}\n{HEADER}1,cpu,{device},argmin,int8,strided,\xa04,{note}\n"
            expected = Row("cpu", name, "argmin", "int8", "strided", (("unroll", 4),))
            assert read_table(saved(encode(text))) == ([expected], [])
        text = f"{SHAPES}argmax,int8,1\xa0024\xd75,0,{note}"
        assert read_workloads(saved(encode(text))) == [Workload("argmax", "int8", (1024, 5), 0)]
    assert read_table(saved(encode(""))) == read_table(saved(encode("\n"))) == ([], [])


@pytest.mark.parametrize(("note", "encoding"), [("速い、、", "shift_jis"), ("быстро", "cp866"), ("très", "mac_roman")])
def test_note_in_another_code_page_does_no_harm(saved, note, encoding):
    assert read_table(saved(table(note, "").encode(encoding))) == (rows(2), [])


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"], ids=repr)
@pytest.mark.parametrize("delimiter", ",;\t", ids=repr)
@pytest.mark.parametrize(
    ("notes", "lines"),
    [
        (['"fast', "", "", ""], [2]),
        (["", "", "", '"fast'], [5]),
        (['"fast', "", '"slow', ""], [2, 4]),
        (['"fast', '"slow', "", ""], [2, 3]),
        (['"fast', "", 'a disk of 5"', ""], [2]),
        (['"', '"', '"', '"'], [2, 3, 4, 5]),
        (['"fast', '"a, b"', '""', ""], [2]),
        (['"fast', '"two\nlines"', '"slow', ""], [2, 5]),
        (['"two\nlines"', '"say ""hi""\n\n1, 2, 3, 4, 5, 6, 7\nargmin, int8"', '5" disk', '"a" b'], []),
    ],
)
def test_open_quote_is_reported_and_hides_no_row(saved, notes, lines, delimiter, ending):
    path = saved(table(*notes).replace(",", delimiter).replace("\n", ending))
    found, problems = read_table(path)
    assert found == rows(4)
    assert [problem.partition(": a quote is opened")[0] for problem in problems] == [f"{path}, line {n}" for n in lines]


def test_note_of_several_lines_may_stand_in_any_column(saved):
    text = '"a\ntitle"\nnote,version,kind,device,operation,dtype,shape,"un\nroll"\n"a,\nb",1,cpu,box0,argmin,int8,any,1'
    found, (problem,) = read_table(saved(text))
    assert found == [Row("cpu", "box0", "argmin", "int8", "any", ())]
    assert "'un_roll' is unknown" in problem


def test_note_of_several_lines_may_stand_between_the_keys(saved):
    text = 'version,kind,device,note,operation,dtype,shape\n1,any,any,"1, 2, 3\n4, 5, 6",any,any,any'
    assert read_table(saved(text)) == ([Row("any", "any", "any", "any", "any", ())], [])


def test_open_quote_in_the_header_or_above_it(saved):
    assert read_table(saved('"My table\n' + table("", '"a"'))) == (rows(2), [])
    for name in ["note", "kind"]:
        with pytest.raises(argred.ArgredError, match="line 1: a quote is opened"):
            read_table(saved(table("", "").replace(name, f'"{name}')))


@pytest.mark.parametrize("last", ["", '"b', 'b"'])
def test_open_quote_stops_the_tuner(saved, last):
    with pytest.raises(argred.ArgredError, match="line 2: a quote is opened"):
        read_workloads(saved(f'{SHAPES}argmin,int8,9,,"a\nargmin,int8,8,,{last}\n'))


@pytest.mark.parametrize(("read", "header"), [(read_table, HEADER), (read_workloads, SHAPES)], ids=["table", "shapes"])
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda header: header.strip() + "".join(f",c{k}" for k in range(20_000)), "limit of 1,000 columns"),
        (lambda header: header + "x" * 200_000, "line 2 is longer than the limit"),
        (lambda header: header + "\n" * 100_000, "limit of 100,000 lines"),
        (lambda header: header + ("x" * 999 + "\n") * 5000, "limit of 4,194,304 bytes"),
        (lambda header: header + '"' + ("x" * 999 + "\n") * 200 + '"', "line 2: field larger"),
        (lambda header: header.strip() + ("," + "c" * 50_000) * 2, "stands twice"),
        (lambda header: header.encode("utf-16-le"), "UTF-16"),
        (lambda header: b"PK\3\4\0\0" + bytes(range(256)), "workbook"),
    ],
)
def test_file_past_a_limit_gets_a_short_error(saved, read, header, spoil, message):
    path = saved(spoil(header))
    with pytest.raises(argred.ArgredError, match=message) as caught:
        read(path)
    assert len(str(caught.value).replace(str(path), "")) < 250


def test_empty_columns_of_a_spreadsheet_do_not_count(saved):
    assert read_table(saved(table("", "").replace("\n", "," * 16_000 + "\n"))) == (rows(2), [])


def test_long_cell_is_quoted_in_part(saved):
    for long in ["9" * 100_000, "\x1b[2J" * 999, "1x" * 999, "0." + "0" * 9999]:
        good = ["1", "cpu", "box", "argmin", "int8", "any", "4"]
        for column in [0, 1, 3, 4, 5, 6]:
            path = saved(HEADER + ",".join([*good[:column], long, *good[column + 1 :]]))
            (problem,) = read_table(path)[1]
            assert problem.isprintable() and len(problem.replace(str(path), "")) < 250
        for row in [f"{long},int8,4", f"argmin,{long},4", f"argmin,int8,{long}", f"argmin,int8,4,{long}x"]:
            with pytest.raises(argred.ArgredError, match="line 2") as caught:
                read_workloads(saved(SHAPES + row))
            assert str(caught.value).isprintable() and len(str(caught.value).replace(str(path), "")) < 250


def test_many_faults_are_counted(saved, monkeypatch):
    monkeypatch.setenv("ARGRED_TUNING", str(saved(HEADER + 'a","b\n' * 9000)))
    with pytest.warns(RuntimeWarning) as caught:
        Machine.of(CPU)
    assert len(caught) == 6
    assert "9,000 faults in all" in str(caught[-1].message)
    with pytest.raises(argred.ArgredError, match=r"line 6: [^:]* 9,000 faults in all"):
        read_workloads(saved(SHAPES + "x\n" * 9000))


@pytest.mark.parametrize("content", [b"\0" * 99, b"\n" * 200_000, b"," * (5 << 20), None], ids=range(4))
def test_table_that_cannot_be_read_is_only_a_warning(saved, tmp_path, monkeypatch, content):
    ours = Machine.of(CPU).tuning("argmin", np.dtype(np.int8), "strided")
    monkeypatch.setenv("ARGRED_TUNING", str(saved(content) if content else tmp_path))
    with pytest.warns(RuntimeWarning, match="argred ignores"):
        assert Machine.of(CPU).tuning("argmin", np.dtype(np.int8), "strided") == ours
